"""Loading, decoding and checkpointing, without the peers."""

import dataclasses
import json

import numpy as np
import pytest
from support import TINY_LLAMA, allocated, assert_close, leaf, normal, token_batch

import opwright as ow
from opwright import models, nn, ops
from opwright.errors import InputFileError
from opwright.models import generation, tensor_files
from opwright.nn import rotary
from opwright.runtime.backends import adapters
from opwright.runtime.device import current


@pytest.fixture
def model():
    ow.manual_seed(0)
    return models.from_config(TINY_LLAMA | {"initializer_range": 0.5})


@pytest.mark.limits
def test_decoding_equals_running_the_whole_sequence(model, monkeypatch):
    monkeypatch.setattr(generation, "_PROMPT_CHUNK", 5)
    tokens = model.generate(ow.tensor(token_batch(0)[0]), 9)
    assert tokens[:, 12:].tolist() == model(tokens[:, :-1])[:, 11:].argmax(-1).tolist()


def test_decoding_across_the_switch_of_longrope(model):
    for layer in model.model.layers:
        depth = layer.self_attn.head_dim
        scaling = nn.LongRoPE([1] * (depth // 2), [7] * (depth // 2), original_length=14)
        layer.self_attn.rotation = rotary.rotation(100.0, scaling, depth, depth)
    tokens = model.generate(ow.tensor(token_batch(0)[0]), 6)
    for end in range(12, 18):
        assert tokens[:, end].tolist() == model(tokens[:, :end])[:, -1].argmax(-1).tolist()


@pytest.mark.parametrize("config", [TINY_LLAMA, {**TINY_LLAMA, "model_type": "gpt2"}], ids=["llama", "gpt2"])
def test_examples_in_a_row_are_as_if_alone(config):
    model, ids = models.from_config(config).eval(), ow.tensor(token_batch(0)[0][:1])
    alone = ops.cat([model(piece) for piece in ids.split([5, 1, 6], 1)], 1)
    assert_close(model(ids, examples=ow.tensor([[0] * 5 + [1] + [2] * 6])), alone)


@pytest.mark.parametrize("block", ["self_attn", "mlp"])
def test_a_layer_that_would_mix_examples_refuses_them(model, block):
    class Mixing(nn.Module):
        def forward(self, x, *, cache=None, residual=None):
            return x.cumsum(1)

    setattr(model.model.layers[1], block, nn.GatedConv(32, 3) if block == "mlp" else Mixing())
    ids = ow.tensor(token_batch(0)[0])
    assert not model.model.shares_rows
    with pytest.raises(ValueError, match="would mix them"):
        model(ids, examples=ops.zeros_like(ids))


def test_writing_to_a_streamed_token_changes_nothing_that_follows(model):
    prompt, drawn = ow.tensor(token_batch(0, (2, 62))[0]), []
    for token in model.stream(prompt, 6, repetition_penalty=2.0, suppress=3):
        drawn.append(token.numpy())
        token.zero_()
    assert np.hstack(drawn).tolist() == model.generate(prompt, 6, repetition_penalty=2.0, suppress=[3])[:, 62:].tolist()


def test_a_cache_refuses_gradients_even_for_one_token(model):
    caches = [layer.self_attn.new_cache(1, 4) for layer in model.model.layers]
    with pytest.raises(RuntimeError, match="outside autograd"):
        model.model(ow.tensor([[1]]), caches)


def test_a_row_that_has_stopped_repeats_its_stop_token(model):
    prompt = ow.tensor(token_batch(0)[0])
    free = model.generate(prompt, 9).numpy()[:, 12:]
    stops = [int(free[0, 1]), int(free[1, 4])]
    ends = [int(np.isin(row, stops).argmax()) for row in free]
    expected = [[row[min(place, end)] for place in range(max(ends) + 1)] for row, end in zip(free, ends, strict=True)]
    assert ends[0] != ends[1]
    assert model.generate(prompt, 9, stop_tokens=stops).numpy()[:, 12:].tolist() == expected


def test_past_its_positions_a_model_goes_on_from_the_later_half(model):
    tokens = model.generate(ow.tensor(token_batch(0, (2, 62))[0]), 6)
    assert tokens[:, 65:].tolist() == model(tokens[:, 33:-1])[:, -3:].argmax(-1).tolist()


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
def test_a_checkpointed_function_has_the_same_gradients_with_dropout(wrap):
    def gradients(call):
        x, weight = leaf(normal(4, 8)), leaf(normal(8, 8, seed=1))

        def block(h):
            return ops.dropout(h @ weight, 0.5), h * 2

        @wrap
        def step():
            a, b = call(lambda h: call(block, h), x + weight[:4])
            (ops.dropout(a, 0.5) * b + weight[4:]).sum().backward()

        ow.manual_seed(0)
        for _ in range(3):
            step()
        return x.grad, weight.grad

    for actual, expected in zip(gradients(nn.utils.checkpoint), gradients(lambda f, h: f(h)), strict=True):
        assert_close(actual, expected)


def test_checkpointing_keeps_only_each_layers_input(model):
    ids, kept = ow.tensor(token_batch(0)[0]), []
    for _ in range(2):
        before = allocated()
        hidden = model.model(ids)
        kept.append(allocated() - before)
        del hidden
        model.gradient_checkpointing_enable()
    assert kept[1] < kept[0] / 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, "model_type must be one of"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_scaling.*dynamic"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 2}}, "needs low_freq_factor"),
        ({"quantization_config": {"bits": 4}}, "quantization_config is not supported"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30.0}, "final_logit_softcapping is not supported"),
        ({"model_type": "qwen3", "layer_types": ["linear_attention"] * 2}, "layer_types must"),
        ({"model_type": "gpt2", "add_cross_attention": True}, "add_cross_attention is not supported"),
        ({"num_hidden_layers": 3}, r"9 missing \(model.layers.2"),
        ({"num_hidden_layers": 1}, r"9 unexpected \(model.layers.1"),
        ({"intermediate_size": 8}, r"gate_proj.weight is \[40, 32\], not \[8, 32\]"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_name(model, tmp_path, settings, message):
    model.save_pretrained(tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(TINY_LLAMA | settings), "utf-16")
    with pytest.raises(ValueError, match=message) as error:
        models.from_pretrained(tmp_path)
    assert str(tmp_path) in str(error.value)


def test_damaged_and_pickled_weights_are_refused(model, tmp_path):
    model.save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(InputFileError, match=r"model\.safetensors: truncated"):
        models.from_pretrained(tmp_path)
    weights.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputFileError, match="never loaded"):
        models.from_pretrained(tmp_path)
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "../model.safetensors"}}')
    with pytest.raises(InputFileError, match="in the same folder"):
        models.from_pretrained(tmp_path)
    with pytest.raises(InputFileError, match="no such folder"):
        models.from_pretrained(tmp_path / "absent")


def test_saving_again_leaves_no_stale_shards(model, tmp_path):
    for size in (10**9, 20_000, 10**9):
        model.lm_head.weight.detach().add_(1)
        model.save_pretrained(tmp_path, max_shard_size=size)
        assert np.array_equal(models.from_pretrained(tmp_path).lm_head.weight, model.lm_head.weight)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["config.json", "model.safetensors"]


def test_an_adapter_that_does_not_fit_changes_nothing(model, tmp_path):
    names = model.state_dict().keys()
    with pytest.raises(ValueError, match="no projection is named 'query'"):
        model.add_adapter(2, targets=["q_proj", "query"])
    model.add_adapter(2, targets=["k_proj"])
    model.save_adapter(tmp_path)
    with pytest.raises(ValueError, match="has an adapter"):
        model.save_pretrained(tmp_path)
    model.merge_adapter()
    path = tmp_path / "adapter_config.json"
    saved = json.loads(path.read_text())
    for settings, message in (({"r": 3}, "wrong shape"), ({"use_dora": True}, "use_dora is not supported")):
        path.write_text(json.dumps(saved | settings))
        with pytest.raises(ValueError, match=message):
            model.load_adapter(tmp_path)
    path.write_text(json.dumps(saved))
    tensor_files.write(tmp_path / "adapter_model.safetensors", {"base_model.model.lm_head.lora_A.weight": ops.ones(1)})
    with pytest.raises(ValueError, match=r"no projection for .*lm_head"):
        model.load_adapter(tmp_path)
    assert model.state_dict().keys() == names
    assert all(parameter.requires_grad for parameter in model.parameters())


def test_attention_with_dropout_is_attention_in_the_mean():
    ow.manual_seed(0)
    layer, x = nn.Attention(8, 4, 2, window=3, dropout=0.25), ow.tensor(normal(1, 5, 8))
    draws = layer(x.expand(2000, 5, 8))
    assert draws.var(0).amin().item() > 1e-4
    assert_close(draws.mean(0, True), layer.eval()(x), 0.02)


def test_local_ranks_take_equal_gpus_in_turn():
    kinds = ["IntegratedGPU", "DiscreteGPU", "CPU", "DiscreteGPU"]
    cards = [dataclasses.replace(current().adapter, name=str(n), kind=kind) for n, kind in enumerate(kinds)]
    assert [adapters.choose(cards, "", turn).name for turn in range(3)] == ["1", "3", "1"]
