import json

import numpy as np
import pytest
from support import TINY_LLAMA, assert_close, metrics, normal, token_batch

import opwright as ow
from opwright import debug, models, nn, ops

IDS = token_batch(0)[0]
both_ways = pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])


@pytest.fixture
def model():
    ow.manual_seed(0)
    return models.from_config(TINY_LLAMA)


def values(model, stage, **choice):
    with debug.probe(model, stage, **choice) as probe:
        model(ow.tensor(IDS))
    return [reading.values.numpy() for reading in probe.readings]


def test_the_stages_add_up_to_the_model(model):
    (embedding,), attention, mlp, layers = (
        values(model, stage) for stage in ("embedding", "attention_output", "mlp_output", "layer_output")
    )
    assert np.array_equal(embedding, model.model.embed_tokens.weight.numpy()[IDS])
    assert_close(layers, embedding + np.cumsum(np.add(attention, mlp), 0))
    assert_close(values(model, "logits")[0], model(ow.tensor(IDS)))
    assert_close(values(model, "lm_head")[0], model(ow.tensor(IDS)))
    for name, heads in (("q", 4), ("k", 2)):
        assert_close(values(model, name)[1], ops.rope(ow.tensor(values(model, f"*.{name}_proj")[1]), heads, 8))
    assert np.array_equal(values(model, "v"), values(model, "model.layers.*.self_attn.v_proj"))


def test_layers_tokens_dimensions_and_dtype_are_chosen(model):
    (found,) = values(model, "mlp_output", layers=-1, tokens=[-1, 2], dims=range(3, 6), dtype=ow.float16)
    assert found.dtype == np.float16
    assert np.array_equal(found, values(model, "mlp_output")[1][:, [-1, 2], 3:6].astype(np.float16))


@both_ways
def test_a_training_step_is_probed_only_while_the_probe_is_on(model, wrap):
    model.gradient_checkpointing_enable()

    @wrap
    def step(ids):
        model.zero_grad()
        loss = model.loss(ids, ids)
        loss.backward()
        return loss

    probes = debug.probe(model, "logits", tokens=-1, top=3), debug.probe(model, "attention_output", layers=[1])
    batches = [ow.tensor(token_batch(seed)[0]) for seed in range(4)]
    for ids in batches:
        plain = step(ids).item(), model.lm_head.weight.grad
        with probes[0], probes[1]:
            assert_close(step(ids), plain[0])
        assert_close(model.lm_head.weight.grad, plain[1])
    assert [(reading.module, reading.layer) for reading in probes[1].readings] == [("model.layers.1.self_attn", 1)] * 4
    for ids, reading in zip(batches, probes[0].take(), strict=True):
        logits = model(ids)[:, -1:]
        assert_close(reading.values, logits)
        assert_close(reading.statistics.mean, logits.mean())
        assert reading.logits.tokens.tolist() == logits.topk(3).indices.tolist()


def test_a_module_of_your_own_can_be_probed():
    layers, x = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 2)), ow.tensor(normal(5, 3))
    with debug.probe(layers, "0", dims=1) as probe:
        layers(x)
    assert_close(probe.readings[0].values, layers[0](x)[:, 1:2])


@pytest.mark.parametrize(
    ("stage", "choice", "error", "message"),
    [
        ("mlp_outptu", {}, ValueError, "matches nothing in the model; did you mean 'mlp_output'"),
        ("*.conv", {}, ValueError, "matches nothing"),
        ("q", {"layers": [0, 2]}, IndexError, "q has no layer 2"),
        ("logits", {"layers": 0}, IndexError, "no layer 0"),
        ("q", {"tokens": -13}, IndexError, "token -13 is out of range at model.layers.0.self_attn"),
        ("k", {"dims": 16}, IndexError, "dimension 16 is out of range"),
        ("k", {"dtype": ow.int32}, ValueError, "float32 or float16"),
    ],
)
def test_what_cannot_be_probed_is_reported(model, stage, choice, error, message):
    with pytest.raises(error, match=message):
        values(model, stage, **choice)


@both_ways
def test_a_logit_check(wrap):
    check = wrap(lambda logits: debug.check_logits(logits, 2))
    check(ops.zeros(1, 5))
    found = check(ow.tensor([[0, np.nan, np.log(6), -np.inf, np.log(3)]]))
    assert found.describe(lambda tokens: "abcde"[tokens[0]]).splitlines() == [
        "min 0  max 1.792  mean 0.9635  NaN 1  Inf 1",
        "'c' 0.600  'e' 0.300",
    ]


def test_the_commands_take_a_probe_file(tmp_path, command):
    file = tmp_path / "probe.json"
    probes = [{"stage": "q", "layers": [-1], "tokens": -1, "dims": [0, 1], "dtype": "float16"}]
    file.write_text(
        json.dumps({"format": 1, "probes": [*probes, {"stage": "logits", "tokens": -1, "dims": [], "top": 2}]})
    )
    job = ("train", "--steps", 3, "--batch-size", 2, "--seq-len", 16, "--out")
    assert command(*job, tmp_path / "a", "--probe", file)[0] == command(*job, tmp_path / "b")[0] == 0
    assert metrics(tmp_path / "a") == metrics(tmp_path / "b")
    rows = [json.loads(line) for line in (tmp_path / "a/probes.jsonl").read_text().splitlines()]
    assert [(row["step"], row["shape"]) for row in rows[::2]] == [(step, [2, 1, 2]) for step in (1, 2, 3)]
    best = rows[1]["logits"]["top"][0][0]
    assert best["text"] == bytes([best["token"]]).decode(errors="replace")
    status, output = command("sample", tmp_path / "a", "--prompt", "abc", "--max-new-tokens", 3, "--probe", file)
    assert (status, output.count('"stage": "logits"')) == (0, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"stage": "q"},\n{"sta', r"json:2: not valid JSON"),
        ('[{"stage": "q"}, {"stage": "q", "layer": 1}]', "probe 2 has the field 'layer'"),
        ('{"stage": "q", "tokens": "last"}', "probe 1: tokens must be an integer"),
        ('{"stage": "q", "layers": [9]}', "probe 1: q has no layer 9"),
        ('{"format": 2, "probes": []}', "format, which must be 1"),
        ("[]", "must be an object with a stage"),
    ],
)
def test_a_bad_probe_file_is_named(model, tmp_path, text, message):
    (tmp_path / "p.json").write_text(text, "utf-8-sig")
    with pytest.raises(ow.errors.InputFileError, match=message) as error:
        debug.probes_from_file(model, tmp_path / "p.json")
    assert "p.json" in str(error.value)
