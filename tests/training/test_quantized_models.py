"""Models with quantised weights: NF4 as it loads, GGUF files, their adapters, and the commands."""

import json

import gguf
import gguf_files
import numpy as np
import pytest
from support import TINY_LLAMA, assert_close, metrics, token_batch

import opwright as ow
from opwright import models, ops
from opwright.errors import OpwrightError
from opwright.models import quantization, tensor_files

IDS, TARGETS = token_batch(0, (1, 12))
TRAINING = "--lora", 2, "--batch-size", 1, "--seq-len", 16, "--lr", 0.01, "--quiet"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    ow.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 256}
    models.from_config(TINY_LLAMA | sizes).save_pretrained(folder := tmp_path_factory.mktemp("base"))
    return folder


@pytest.fixture
def text(tmp_path):
    (tmp_path / "text.txt").write_text("the cat sat on the mat. " * 20)
    return tmp_path / "text.txt"


def gradients(model, mixed=False):
    ow.manual_seed(1)
    model.add_adapter(2)
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    with ow.no_grad():
        for parameter in trained:
            parameter.copy_(ops.randn(parameter.shape) * 0.1)
    model.gradient_checkpointing_enable()
    with ow.autocast(mixed):
        loss = model.loss(ow.tensor(IDS), ow.tensor(TARGETS))
    loss.backward()
    return np.concatenate([[loss.item()], *(parameter.grad.numpy().ravel() for parameter in trained)])


def assert_same_model(packed, plain):
    assert packed.generate(ow.tensor(IDS[:, :1]), 4).tolist() == plain.generate(ow.tensor(IDS[:, :1]), 4).tolist()
    assert_close(gradients(packed), gradients(plain), 1e-4)


def test_nf4_packs_the_projections_a_piece_at_a_time(base, monkeypatch):
    monkeypatch.setattr(tensor_files, "_BYTES_AT_ONCE", 5000)
    packed, plain = models.from_pretrained(base, quantize="nf4"), models.from_pretrained(base)
    for name, weight in plain.state_dict().items():
        if name.endswith("_proj.weight") and "down_proj" not in name:  # its rows are not whole blocks
            ops.dequantize(*ops.quantize(weight), "nf4", out=weight)
    assert len(quantization.matrices(packed)) == 3
    assert_same_model(packed, plain)


def test_no_matrix_is_allocated_unpacked(tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 8}
    models.from_config(TINY_LLAMA | sizes).save_pretrained(tmp_path)
    ow.reset_peak_memory()
    before = ow.memory_stats().allocated
    models.from_pretrained(tmp_path, quantize="nf4")
    assert ow.memory_stats().peak - before < (tmp_path / "model.safetensors").stat().st_size / 4


def test_a_gguf_file_with_mixed_types_equals_its_unpacked_self(tmp_path):
    types = {"": "Q4_0", "attn_v": "Q8_0", "attn_k": "F16", "token_embd": "Q8_0"}
    path = gguf_files.random_model(tmp_path / "a.gguf", types=types)
    assert_same_model(*map(models.from_pretrained, (path, gguf_files.unpacked(path, tmp_path / "b.gguf"))))


@pytest.mark.units
def test_packed_weights_on_the_matrix_units(tmp_path):
    path = gguf_files.random_model(tmp_path / "a.gguf", types={"": "Q4_0"})
    mixed, exact = (gradients(models.from_pretrained(path), mixed) for mixed in (True, False))
    assert 0 < np.linalg.norm((mixed - exact)[1:]) < 1e-2 * np.linalg.norm(exact[1:])


def test_an_adapter_remembers_its_base_and_a_run_resumes(base, text, tmp_path, command):
    out, whole = tmp_path / "out", tmp_path / "whole"
    start = "finetune", base, "--data", text, *TRAINING, "--warmup-steps", 2
    assert command(*start, "--quantize", "nf4", "--steps", 3, "--out", whole)[0] == 0
    assert command(*start, "--quantize", "nf4", "--steps", 2, "--out", out)[0] == 0
    assert command(*start, "--steps", 3, "--out", out, "--resume")[0] == 0
    assert metrics(out)[-1]["loss"] == metrics(whole)[-1]["loss"]
    assert quantization.matrices(models.from_pretrained(out))
    assert not quantization.matrices(models.from_pretrained(out, quantize="none"))
    assert command("sample", out, "--prompt", "a", "--max-new-tokens", 1)[0] == 0
    assert command("merge", out, "--out", tmp_path / "merged")[0] == 0
    status, said = command("finetune", base, "--data", text, "--quantize", "nf4", "--out", tmp_path / "full")
    assert status == 2
    assert "needs --lora" in said


def test_a_gguf_file_is_tuned_sampled_merged_and_exported(text, tmp_path, command):
    path, out = gguf_files.random_model(tmp_path / "a.gguf", types={"": "Q4_0"}), tmp_path / "out"
    tokenizer = models.load_tokenizer(path)
    assert [gguf_files.TOKENS[token] for token in tokenizer.prompt("a the<end>")] == ["<s>", "a", "Ġthe", "<end>"]
    assert command("finetune", path, "--data", text, *TRAINING, "--steps", 2, "--out", out)[0] == 0
    assert command("sample", out, "--chat", "--prompt", "a", "--max-new-tokens", 1)[0] == 0
    assert command("merge", out, "--out", tmp_path / "merged")[0] == 0
    assert_close(*(models.from_pretrained(x)(ow.tensor(IDS)).detach() for x in (out, tmp_path / "merged")), 1e-4)
    assert command("export", out, "--gguf", tmp_path / "adapter.gguf")[0] == 0
    written = gguf.GGUFReader(tmp_path / "adapter.gguf")
    assert (written.fields["adapter.lora.alpha"].contents(), len(written.tensors)) == (4, 14)
    for arguments, message in [
        (("export", out, "--gguf", path), "exists already"),
        (("export", path, "--gguf", tmp_path / "new.gguf"), "has no adapter"),
        (("sample", tmp_path / "adapter.gguf", "--prompt", "a"), "is an adapter for llama.cpp"),
        (("finetune", path, "--data", text, "--out", tmp_path / "full"), "needs --lora"),
        (("sample", path, "--prompt", "a", "--quantize", "nf4"), "quantised already"),
    ]:
        status, said = command(*arguments)
        assert status == 2
        assert message in said


@pytest.mark.parametrize("values", [{"tokenizer.ggml.model": "llama"}, {"tokenizer.ggml.pre": "unheard-of"}])
def test_a_tokenizer_that_cannot_be_rebuilt_is_asked_for(tmp_path, command, values):
    path = gguf_files.random_model(tmp_path / "a.gguf", values=values)
    sample = "sample", path, "--prompt", "a", "--max-new-tokens", 1
    status, said = command(*sample)
    assert status == 2
    assert "--tokenizer" in said
    models.load_tokenizer(gguf_files.random_model(tmp_path / "b.gguf")).save(folder := tmp_path / "tokenizer")
    assert command(*sample, "--tokenizer", folder)[0] == 0
    description = json.loads((folder / "tokenizer.json").read_text())
    description["model"]["vocab"] = {token: 260 - n for token, n in description["model"]["vocab"].items()}
    (folder / "tokenizer.json").write_text(json.dumps(description))
    assert "is not the tokenizer of" in command(*sample, "--tokenizer", folder)[1]
    assert "has no tokenizer.json" in command(*sample, "--tokenizer", tmp_path)[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"types": {"ffn_up": "Q5_1"}}, "blk.0.ffn_up.weight is Q5_1"),
        ({"architecture": "bert"}, "bert"),
        ({"values": {"split.count": 2}}, "one part of a model"),
        ({"values": {"block_count": None}}, "block_count"),
        ({"values": {"rope.dimension_count": 8}}, "partial_rotary_factor"),
        ({"layer": {"attn_q": (48, 64)}}, "wrong shape"),
        ({"layer": {"attn_gate": (4, 64)}}, "blk.0.attn_gate"),
        ({"outer": {"rope_freqs": np.arange(8.0, 0, -1)}}, "rope_freqs"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(tmp_path, settings, message):
    with pytest.raises(OpwrightError, match=message):
        models.from_pretrained(gguf_files.random_model(tmp_path / "a.gguf", **settings))


@pytest.mark.parametrize("kept", [0, 3, 20, 300, 3000, -1000])
def test_a_cut_off_file_is_refused(tmp_path, kept):
    path = gguf_files.random_model(tmp_path / "a.gguf")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(OpwrightError, match=r"a\.gguf: cut off"):
        models.from_pretrained(path)


def test_quantised_weights_are_not_saved_or_merged_into(base, tmp_path):
    model = models.from_pretrained(base, quantize="nf4")
    with pytest.raises(OpwrightError, match="quantised"):
        model.save_pretrained(tmp_path)
    model.add_adapter(2)
    with pytest.raises(OpwrightError, match="quantised"):
        model.merge_adapter()
    with pytest.raises(OpwrightError, match="quantize"):
        models.from_pretrained(base, quantize="int4")
