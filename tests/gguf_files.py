"""Small GGUF files with random weights, under llama.cpp's own names."""

import gguf
import numpy as np

BYTES = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])  # as byte-level tokenizers spell them
TOKENS = [*BYTES, "Ġt", "he", "Ġthe", "<s>", "<end>"]
TOKENIZER = {
    "tokenizer.ggml.model": "gpt2",
    "tokenizer.ggml.pre": "llama-bpe",
    "tokenizer.ggml.tokens": TOKENS,
    "tokenizer.ggml.token_type": [1] * (len(TOKENS) - 2) + [3, 3],
    "tokenizer.ggml.merges": ["Ġ t", "h e", "Ġt he"],
    "tokenizer.ggml.bos_token_id": len(TOKENS) - 2,
    "tokenizer.ggml.eos_token_id": len(TOKENS) - 1,
    "tokenizer.chat_template": "{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}",
}
_FLOATS_AT = {"Q4_K": (0, 2), "Q5_K": (0, 2), "Q6_K": (208,)}


def blocks(shape, code, seed=0):
    """A tensor's bytes. The library cannot make the K types, so theirs are random but for their floats."""
    rng, kind = np.random.default_rng(seed), gguf.GGMLQuantizationType[code]
    if code not in _FLOATS_AT:
        values = rng.normal(1, 0.2, shape) if len(shape) == 1 else rng.normal(0, shape[-1] ** -0.5, shape)
        return gguf.quantize(values.astype(np.float32), kind)
    data = rng.integers(256, size=(np.prod(shape) // 256, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    for at in _FLOATS_AT[code]:
        data[:, at : at + 2] = rng.normal(0, 1e-4, (len(data), 1)).astype("<f2").view(np.uint8)
    return data.reshape(*shape[:-1], -1)


def write(path, architecture, values, tensors):
    """`tensors` gives each one's array and type."""
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, bool: writer.add_bool, str: writer.add_string}
    for name, value in values.items():
        key = name if name.startswith(("tokenizer.", "general.", "split.")) else f"{architecture}.{name}"
        if value is not None:
            adders.get(type(value), writer.add_array)(key, value)
    for name, (data, code) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=gguf.GGMLQuantizationType[code])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def random_model(path, architecture="llama", types=None, values=None, layer=None, outer=None, width=64, layers=1):
    """`types` gives matrices' types by their short names, and "" the others'. `layer` and `outer` change Llama's
    tensors, with a shape, an array or None. The keys have half as many heads as the queries' four."""
    square, half, wide = (width, width), (width // 2, width), (2 * width, width)
    each = {"attn_norm": (width,), "attn_q": square, "attn_k": half, "attn_v": half, "attn_output": square}
    each |= {"ffn_norm": (width,), "ffn_gate": wide, "ffn_up": wide, "ffn_down": wide[::-1]}
    shapes = {"token_embd": (len(TOKENS), width), "output_norm": (width,), **(outer or {})}
    for i in range(layers):
        shapes |= {f"blk.{i}.{name}": x for name, x in (each | (layer(i) if callable(layer) else layer or {})).items()}
    types, tensors = {"": "F32", **(types or {})}, {}
    for seed, (name, shape) in enumerate(shapes.items()):
        full = name if name.endswith((".bias", "ssm_a")) else f"{name}.weight"
        if isinstance(shape, np.ndarray):
            tensors[full] = shape.astype(np.float32), "F32"
        elif shape:
            code = (
                types.get(name.rpartition(".")[2], types[""])
                if len(shape) > 1 and shape[-1] % 32 == 0 and "gate_inp" not in name and not name.endswith(".bias")
                else "F32"
            )
            tensors[full] = blocks(shape, code, seed), code
    settings = {
        "block_count": layers,
        "context_length": 256,
        "embedding_length": width,
        "feed_forward_length": 2 * width,
    }
    settings |= {"attention.head_count": 4, "attention.head_count_kv": 2, "attention.layer_norm_rms_epsilon": 1e-5}
    return write(path, architecture, settings | TOKENIZER | (values or {}), tensors)


def unpacked(path, target):
    """The same file in float32, by the library's own decoding."""
    reader = gguf.GGUFReader(path)
    values = {name: x.contents() for name, x in reader.fields.items() if not name.startswith("GGUF.")}
    architecture = values.pop("general.architecture")
    values = {name.removeprefix(f"{architecture}."): value for name, value in values.items()}
    tensors = {x.name: (gguf.dequantize(x.data, x.tensor_type), "F32") for x in reader.tensors}
    return write(target, architecture, values, tensors)
