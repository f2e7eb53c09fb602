"""NF4 against bitsandbytes, and GGUF against llama.cpp's programs and transformers."""

import json
import os
import shutil
from pathlib import Path

import gguf
import gguf_files
import numpy as np
import pytest
from checkpoints import peer_model
from support import ROOT, assert_close, normal, run

import opwright as ow
from opwright import models, ops
from opwright.models import quantization

pytestmark = pytest.mark.peer
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "In 1969, the hotel's 12 guests"


def llama_cpp(program, *arguments):
    """`make test-peers` fetches it."""
    folders = os.pathsep.join([str(ROOT / ".venv/llama.cpp/bin"), os.environ["PATH"]])
    done = run(shutil.which(program, path=folders) or program, *arguments)
    assert done.returncode == 0, done.stderr[-3000:]


def their_logits(path, *options):
    """The prompt's tokens, and the logits after it."""
    out = path.with_suffix(".logits")
    exact = "--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32", "--threads", 1, "--no-warmup"
    llama_cpp("llama-debug", "-m", path, "-p", PROMPT, "--save-logits", "--logits-output-dir", out, *exact, *options)
    stem = out / f"llamacpp-{path.stem}"
    return np.fromfile(f"{stem}-tokens.bin", np.int32).tolist(), np.fromfile(f"{stem}.bin", np.float32)


def our_logits(model, tokens):
    with ow.no_grad():
        return model(ow.tensor([tokens])).numpy()[0]


def gap(ours, theirs):
    return np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)


def random_adapter(model, folder, size):
    ow.manual_seed(0)
    model.add_adapter(4, 6)
    with ow.no_grad():
        for name, parameter in model.named_parameters():
            if "lora_B" in name:
                parameter.copy_(ops.randn(parameter.shape) * size)
    model.save_adapter(folder)
    return folder


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nf4_has_bitsandbytes_levels(dtype):
    import torch
    from bitsandbytes import functional

    weight = torch.from_numpy(normal(96, 512)).to(getattr(torch, dtype)).float()
    theirs = functional.dequantize_4bit(*functional.quantize_4bit(weight, blocksize=64, quant_type="nf4"))
    assert_close(ops.dequantize(*ops.quantize(ow.tensor(weight.numpy(), getattr(ow, dtype))), "nf4"), theirs, 1e-6)


@pytest.mark.parametrize(("family", "nested"), [("llama", False), ("llama", True), ("gpt2", True)])
def test_checkpoints_that_bitsandbytes_packed(tmp_path, family, nested):
    import torch
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig

    sizes = {"n_embd": 64} if family == "gpt2" else {"hidden_size": 64, "intermediate_size": 96}
    peer_model(family, **sizes).save_pretrained(tmp_path / "plain")
    settings = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=nested)
    peer = AutoModelForCausalLM.from_pretrained(tmp_path / "plain", quantization_config=settings, device_map="cpu")
    peer.save_pretrained(tmp_path / "packed")
    tokens = list(range(3, 15))
    expected = peer.dequantize(torch.float32)(torch.tensor([tokens])).logits[0].detach()
    model = models.from_pretrained(tmp_path / "packed")
    assert quantization.matrices(model)
    assert_close(our_logits(model, tokens), expected, 1e-4)
    assert_close(our_logits(models.from_pretrained(tmp_path / "packed", quantize="none"), tokens), expected, 1e-4)


def llama3_divisors():
    kept = np.clip((8192 / (2 * np.pi * 10000 ** (np.arange(8) / 8)) - 1) / 3, 0, 1)
    return 1 / (kept + (1 - kept) / 8)


HEAD_NORMS = {"attn_q_norm": (16,), "attn_k_norm": (16,)}
POST_NORMS = {"post_attention_norm": (64,), "post_ffw_norm": (64,)}
UNMERGED = dict.fromkeys(("attn_q", "attn_k", "attn_v", "ffn_gate"))
HEAD, WINDOW = {"output": (len(gguf_files.TOKENS), 64)}, {"attention.sliding_window": 5}
YARN = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 8}
CONVOLUTION = {"shortconv.conv": (64, 3), "shortconv.in_proj": (192, 64), "shortconv.out_proj": (64, 64)}
BIASES = {"attn_norm": 64, "attn_qkv": 192, "attn_output": 64, "ffn_norm": 64, "ffn_up": 128, "ffn_down": 64}
ATTENTION = dict.fromkeys(f"attn_{x}" for x in (*"qkv", "output"))
MOVED_NORM = {"ffn_norm": None, "post_attention_norm": (64,)}
EXPERTS = dict.fromkeys(("ffn_gate", "ffn_up", "ffn_down")) | {"ffn_gate_inp": (4, 64), "ffn_down_exps": (4, 64, 32)}
EXPERTS |= {"ffn_gate_exps": (4, 32, 64), "ffn_up_exps": (4, 32, 64)}
SHARED = {"ffn_gate_shexp": (32, 64), "ffn_up_shexp": (32, 64), "ffn_down_shexp": (64, 32)}
SHARED |= {"ffn_gate_inp_shexp": normal(64) / 8}
MIXTURE = {"expert_count": 4, "expert_used_count": 2, "expert_feed_forward_length": 32}
DELTA = ATTENTION | {"attn_qkv": (128, 64), "attn_gate": (64, 64), "ssm_conv1d": (128, 4), "ssm_out": (64, 64)}
DELTA |= {"ssm_alpha": (4, 64), "ssm_beta": (4, 64), "ssm_norm": (16,), "ssm_dt.bias": (4,)}
DELTA |= {"ssm_a": -np.linspace(0.1, 1, 4)}
HYBRID = {"ssm.conv_kernel": 4, "ssm.group_count": 2, "ssm.time_step_rank": 4, "ssm.state_size": 16}
HYBRID |= {"ssm.inner_size": 64, "full_attention_interval": 2}
HYBRID |= {"rope.dimension_count": 8, "rope.dimension_sections": [2, 1, 1, 0]}


def hybrid_layer(index):
    return MOVED_NORM | (HEAD_NORMS | {"attn_q": (128, 64)} if index else DELTA)


def gemma4_layer(index):
    """Odd layers see everything, with larger heads. The last two borrow their keys, and have wider MLPs."""
    head, hidden = 32 if index % 2 else 16, 256 if index > 1 else 128
    shapes = {
        "attn_q": (4 * head, 64),
        "attn_k": (2 * head, 64),
        "attn_v": (2 * head, 64),
        "attn_output": (64, 4 * head),
    }
    shapes |= {"attn_q_norm": np.full(head, 0.3), "attn_k_norm": (head,), "layer_output_scale": (1,)}
    shapes |= {"ffn_gate": (hidden, 64), "ffn_up": (hidden, 64), "ffn_down": (64, hidden)}
    return POST_NORMS | shapes | {"inp_gate": (32, 64), "proj": (64, 32), "post_norm": (64,)}


ARCHITECTURES = {
    "qwen3moe": {"layer": HEAD_NORMS | EXPERTS, "values": MIXTURE},
    "qwen35": {"layer": hybrid_layer, "layers": 2, "values": HYBRID},
    "qwen35moe": {
        "layer": lambda i: hybrid_layer(i) | EXPERTS | SHARED,
        "layers": 2,
        "values": HYBRID | MIXTURE | {"expert_shared_feed_forward_length": 32},
    },
    "gpt-oss": {
        "layer": EXPERTS
        | MOVED_NORM
        | {"attn_sinks": (4,), "attn_q.bias": (64,), "attn_k.bias": (32,), "attn_v.bias": (32,)}
        | {"attn_output.bias": (64,), "ffn_gate_inp.bias": (4,), "ffn_down_exps.bias": (4, 64)}
        | {"ffn_gate_exps.bias": (4, 32), "ffn_up_exps.bias": (4, 32)},
        "layers": 2,
        "outer": HEAD,
        "values": MIXTURE | WINDOW,
    },
    "gemma4": {
        "layer": gemma4_layer,
        "layers": 4,
        "outer": {"per_layer_token_embd": (len(gguf_files.TOKENS), 128), "per_layer_model_proj": (128, 64)}
        | {"per_layer_proj_norm": (32,), "rope_freqs": np.repeat([1, 1e30], [4, 12])},
        "values": WINDOW
        | {"attention.sliding_window_pattern": [True, False] * 2, "attention.shared_kv_layers": 2}
        | {"attention.key_length": 32, "attention.value_length": 32, "rope.dimension_count": 32}
        | {"attention.key_length_swa": 16, "attention.value_length_swa": 16, "rope.dimension_count_swa": 16}
        | {"rope.freq_base": 500.0, "rope.freq_base_swa": 50.0, "final_logit_softcapping": 3.0}
        | {"embedding_length_per_layer_input": 32, "feed_forward_length": [128, 128, 256, 256]},
    },
    "llama": {"outer": HEAD | {"rope_freqs": llama3_divisors()}},
    "qwen2": {"layer": {"attn_q.bias": (64,), "attn_k.bias": (32,), "attn_v.bias": (32,)}, "values": YARN},
    "qwen3": {"layer": HEAD_NORMS, "values": {"rope.freq_base": 500.0}},
    "gemma2": {
        "layer": POST_NORMS,
        "layers": 2,
        "values": WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
    },
    "gemma3": {
        "layer": HEAD_NORMS | POST_NORMS,
        "layers": 6,
        "values": WINDOW | {"rope.freq_base": 300.0, "rope.scaling.type": "linear", "rope.scaling.factor": 2.0},
    },
    "granite": {"values": {"attention.scale": 0.1, "embedding_scale": 3.0, "residual_scale": 0.5, "logit_scale": 2.0}},
    "smollm3": {"layers": 4},
    "mistral3": {"values": YARN | {"attention.temperature_scale": 0.3, "rope.scaling.yarn_log_multiplier": 1.0}},
    "phi3": {
        "layer": UNMERGED | {"attn_qkv": (128, 64), "ffn_up": (256, 64)},
        "outer": HEAD | {"rope_factors_short": np.linspace(1, 2, 6), "rope_factors_long": np.linspace(2, 9, 6)},
        "values": {"rope.dimension_count": 12, "rope.scaling.original_context_length": 8}
        | {"rope.scaling.attn_factor": 1.2, "attention.sliding_window": 0},
    },
    "olmo2": {
        "layer": POST_NORMS | {"attn_norm": None, "ffn_norm": None, "attn_q_norm": (64,), "attn_k_norm": (32,)},
        "layers": 4,
        "outer": HEAD,
        "values": WINDOW | YARN,
    },
    "lfm2": {
        "layer": lambda i: HEAD_NORMS if i else CONVOLUTION | ATTENTION,
        "layers": 2,
        "outer": {"output_norm": None, "token_embd_norm": (64,)},
        "values": {"attention.head_count_kv": [0, 2], "shortconv.l_cache": 3},
    },
    "gpt2": {
        "layer": UNMERGED | {"attn_qkv": (192, 64)} | {f"{name}.bias": (size,) for name, size in BIASES.items()},
        "outer": {"position_embd": (256, 64), "output_norm.bias": (64,)},
        "values": {"attention.head_count_kv": None, "attention.layer_norm_epsilon": 1e-5},
    },
}


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_architecture_and_its_adapter_in_llama_cpp(tmp_path, command, architecture):
    """llama.cpp gets the weights unpacked, since with packed ones it rounds the activations too."""
    packed = gguf_files.random_model(tmp_path / "a.gguf", architecture, {"": "Q8_0"}, **ARCHITECTURES[architecture])
    plain, model = gguf_files.unpacked(packed, tmp_path / "b.gguf"), models.from_pretrained(packed)
    tokens, before = their_logits(plain)
    assert models.load_tokenizer(packed).prompt(PROMPT) == tokens
    assert gap(our_logits(model, tokens)[-1], before) < 2e-3
    assert command("export", random_adapter(model, tmp_path / "run", 0.2), "--gguf", tmp_path / "lora.gguf")[0] == 0
    after = their_logits(plain, "--lora", tmp_path / "lora.gguf")[1]
    assert gap(our_logits(model, tokens)[-1], after) < 2e-3 < gap(before, after) / 10


def write_smollm2(path):
    """In bfloat16, as llama.cpp's converter writes it. conda-forge's package has no converter."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    config, words, roles = (
        json.loads(Path(hf_hub_download(SMOL, f"{name}.json")).read_text("utf-8"))
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    names, tensors = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"]), {}
    for name, tensor in load_file(hf_hub_download(SMOL, "model.safetensors")).items():
        array, code = tensor.float().numpy(), "BF16" if tensor.ndim == 2 else "F32"
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            array = array.reshape(-1, 2, 32, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        tensors[names.get_name(name, (".weight",))] = gguf.quantize(array, gguf.GGMLQuantizationType[code]), code
    tokens, added = sorted(words["model"]["vocab"], key=words["model"]["vocab"].get), len(words["added_tokens"])
    values = {
        "block_count": config["num_hidden_layers"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "vocab_size": config["vocab_size"],
        "attention.head_count": config["num_attention_heads"],
        "attention.head_count_kv": config["num_key_value_heads"],
        "attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "rope.freq_base": float(config["rope_theta"]),
        "rope.dimension_count": 64,
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": [3] * added + [1] * (len(tokens) - added),
        "tokenizer.ggml.merges": [x if isinstance(x, str) else " ".join(x) for x in words["model"]["merges"]],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": roles["chat_template"],
    }
    return gguf_files.write(path, "llama", values, tensors)


def test_smollm2_as_llama_cpp_quantises_it(tmp_path, command):
    import torch
    from transformers import AutoModelForCausalLM

    path, mixture = tmp_path / "smol.gguf", ["attn_k=q4_0", r"blk\.0\.ffn_down=q5_k"]
    options = [word for rule in mixture for word in ("--tensor-type", rule)]
    llama_cpp("llama-quantize", *options, write_smollm2(tmp_path / "whole.gguf"), path, "Q4_K_M", 1)
    model, ours, original = models.from_pretrained(path), models.load_tokenizer(path), models.load_tokenizer(SMOL)
    formats = {matrix.format for matrix in quantization.matrices(model)}
    assert formats == {"q4_0", "q5_0", "q8_0", "q4_k", "q5_k", "q6_k"}
    chat = [{"role": "user", "content": (ROOT / "docs/kernels.md").read_text("utf-8")}]
    assert ours.chat_prompt(chat) == original.chat_prompt(chat)

    tokens, before = their_logits(path)
    assert tokens == ours.prompt(PROMPT)
    peer = AutoModelForCausalLM.from_pretrained(tmp_path, gguf_file=path.name, dtype=torch.float32)
    assert gap(our_logits(model, tokens), peer(torch.tensor([tokens])).logits[0].detach().numpy()) < 1e-4
    assert command("export", random_adapter(model, tmp_path / "run", 0.1), "--gguf", tmp_path / "lora.gguf")[0] == 0
    after = their_logits(path, "--lora", tmp_path / "lora.gguf")[1]
    assert gap(our_logits(model, tokens)[-1], after) < gap(before, after) / 5  # llama.cpp rounds activations to 8 bits
