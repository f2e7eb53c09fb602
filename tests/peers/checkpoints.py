"""Small random checkpoints that transformers writes, for the tests of models and fine-tuning."""

import json

LLAMA_LIKE = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "eos_token_id": None,
}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}
CONFIGS = {  # in the old spellings; transformers saves the new
    "llama": LLAMA_LIKE | {"rope_theta": 100.0, "rope_scaling": LLAMA3_ROPE},
    "qwen2": LLAMA_LIKE
    | {"tie_word_embeddings": True, "use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1},
    "qwen3": LLAMA_LIKE | {"head_dim": 12, "rope_theta": 500.0},
    "gemma3_text": LLAMA_LIKE
    | {"head_dim": 8, "sliding_window": 4, "sliding_window_pattern": 2, "query_pre_attn_scalar": 5}
    | {"rope_theta": 300.0, "rope_local_base_freq": 20.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    "gpt2": {"vocab_size": 300, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}
    | {"scale_attn_by_inverse_layer_idx": True, "bos_token_id": 0, "eos_token_id": None},
}
CHAT_TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>\n{{ m.content | trim }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>\n{% endif %}"
)


def randomise(parameters, seed=0):
    """Biases, norms and adapters start at constants, which would hide mistakes."""
    import torch

    torch.manual_seed(seed)
    with torch.no_grad():
        for parameter in parameters:
            parameter.add_(torch.randn_like(parameter) * 0.2)


def peer_model(family, **settings):
    import copy

    from transformers import AutoConfig, AutoModelForCausalLM

    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **copy.deepcopy(CONFIGS[family] | settings)))
    randomise(model.parameters())
    return model.eval()


def write_tokenizer(folder):
    """A byte-level BPE with an opening token, an end token and a chat template."""
    import tokenizers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        ["the quick brown fox asks the user a question"] * 2, 290, special_tokens=["<s>", "<end>"]
    )
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": {"content": "<end>", "__type": "AddedToken"}}
    settings |= {"chat_template": CHAT_TEMPLATE, "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
