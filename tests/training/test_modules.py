"""What PyTorch's everyday modules must do that needs no peer."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from support import assert_close, leaf, normal

import opwright as ow
from opwright import nn, ops
from opwright.errors import OpwrightError


def test_a_wrapper_has_a_signature_a_repr_and_attributes_that_a_recording_follows():
    layer = nn.LeakyReLU(0.5)
    assert list(inspect.signature(nn.LeakyReLU).parameters) == ["negative_slope", "inplace"]
    assert repr(nn.Sequential(layer)) == "Sequential(\n  (0): LeakyReLU(negative_slope=0.5, inplace=False)\n)"
    step, x = ow.capture(layer), ow.tensor([-4.0])
    assert step(x).item() == -2
    layer.negative_slope = 0.25
    assert step(x).item() == -1


def test_a_subclass_of_a_wrapper_is_an_ordinary_class():
    class Shifted(nn.MSELoss):
        shifts: list = [1.0]  # noqa: RUF012, which a dataclass would refuse

        def __init__(self):
            super().__init__(reduction="sum")

        def forward(self, input, target):
            return super().forward(input + self.shifts[0], target)

    assert Shifted()(ops.ones(3), ops.zeros(3)).item() == 12


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_copy_keeps_attributes_ties_and_kinds_of_buffer(duplicate):
    net = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.ReLU())
    net[1].weight = net[0].weight
    net[0].weight.tags = ["no decay"]
    net.table = nn.Buffer(ops.ones(2), persistent=False)
    twin = duplicate(net)
    twin[0].weight.tags.append("copied")
    assert (net[0].weight.tags, twin[1].weight.tags) == (["no decay"], ["no decay", "copied"])
    assert list(twin.state_dict()) == ["0.weight", "0.bias", "1.weight", "1.bias"]
    assert [name for name, _ in twin.named_buffers()] == ["table"]
    del twin[0].weight.tags
    with pytest.raises(AttributeError, match="'Parameter' object has no attribute 'tags'"):
        _ = twin[0].weight.tags


def test_a_recording_follows_the_attributes_of_parameters():
    held = nn.ParameterList([ops.ones(1), ops.ones(1)])
    total = ow.capture(lambda: sum(p * getattr(p, "scale", {"by": 1.0})["by"] for p in held.parameters()))
    assert total().item() == 2
    held[1].scale = {"by": 2.0}
    assert [total().item(), total().item()] == [3, 3]
    held[1].scale["by"] = 4.0
    assert total().item() == 5
    held[0].scale = {"by": 0.0}
    assert total().item() == 4
    assert len(total.recordings) == 4


def test_a_recording_follows_a_containers_items():
    parts, x = nn.ModuleDict({"a": nn.Sequential(nn.ReLU()), "b": None}), ow.tensor([-1.0])
    total = ow.capture(lambda x: sum(x + 3 if part is None else part(x) for part in parts.values()))
    assert total(x).item() == 2
    parts["a"].insert(0, nn.Hardtanh(0.5, 1.0))
    assert total(x).item() == 2.5
    del parts["b"]
    assert total(x).item() == 0.5


def test_a_cumulative_batch_norm_is_replayed():
    layer, batches = nn.BatchNorm1d(3, momentum=None), normal(4, 5, 3)
    step = ow.capture(layer)
    for batch in batches:
        step(ow.tensor(batch))
    assert (len(step.recordings), layer.num_batches_tracked.item()) == (1, 4)
    assert_close(layer.running_mean, batches.mean((0, 1)))
    assert_close(layer.running_var, batches.var(1, ddof=1).mean(0))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("Linear", (4, 3)), ("Embedding", (4, 3, -1)), ("ConvTranspose1d", (2, 3, 2)), ("BatchNorm1d", (3,))],
)
def test_reset_parameters_draws_what_a_new_layer_does_in_any_dtype(name, arguments):
    ow.manual_seed(1)
    first = getattr(nn, name)(*arguments).bfloat16().state_dict()
    layer = getattr(nn, name)(*arguments, device="cuda", dtype=ow.bfloat16)
    for tensor in layer.state_dict().values():
        tensor.fill_(7)
    ow.manual_seed(1)
    layer.reset_parameters()
    for key, tensor in layer.state_dict().items():
        assert (tensor.dtype, tensor.tolist()) == (first[key].dtype, first[key].tolist())


def test_keep_vars_keeps_the_graph_through_a_merged_layer():
    layer = nn.MergedLinear(2, {"a": 1, "b": 1}, bias=False)
    assert not layer.state_dict()["b.weight"].requires_grad
    layer.state_dict(keep_vars=True)["b.weight"].sum().backward()
    assert layer.weight.grad.tolist() == [[0, 0], [1, 1]]


@pytest.mark.parametrize("shape", [(1, 1), (40, 40), (30, 4), (4, 5, 6)])
def test_orthogonal_fills_a_view_with_orthonormal_lines(shape):
    ow.manual_seed(0)
    weight = nn.Parameter(ops.zeros(2, *shape))
    nn.init.orthogonal_(weight[1], gain=2)
    matrix = weight.numpy()[1].reshape(shape[0], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2.0))


def test_a_truncated_normal_has_no_outlier_from_the_extreme_draws(monkeypatch):
    monkeypatch.setattr(nn.init.ops, "rand", lambda shape, generator: ow.tensor([0.0, 1.0]))
    assert 0.1 < np.abs(nn.init.trunc_normal_(ops.zeros(2), std=0.02).numpy()).max() < 0.12


def test_a_transformer_layer_is_replayed_with_fused_attention_and_new_dropout():
    layer, x = nn.TransformerEncoderLayer(8, 2, 4, 0.5), ow.tensor(normal(4, 1, 8))
    step, results = ow.capture(lambda x: layer(x, is_causal=True)), []
    with ow.no_grad(), ow.profile() as profile:
        for run in (step, lambda x: layer(x, is_causal=True)):
            ow.manual_seed(0)
            results.append([run(x).tolist() for _ in range(2)])
    assert results[0] == results[1]
    assert results[0][0] != results[0][1]
    assert "scaled_dot_product_attention" in profile.table("op")
    assert "softmax" not in profile.table("op")


def test_is_causal_needs_no_mask():
    layer, x = nn.MultiheadAttention(8, 2), ow.tensor(normal(4, 8))
    output, weights = layer(x, x, x, is_causal=True)
    assert not np.triu(weights.numpy(), 1).any()
    assert_close(layer(x, x, x, is_causal=True, need_weights=False)[0], output)


def attend(*shapes, **masks):
    return nn.MultiheadAttention(4, 2)(*map(ops.ones, shapes), **masks)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: nn.Linear(1, 1, dtype=ow.int32), "dtype must be a float"),
        (lambda: nn.LayerNorm(1, device="tpu"), "LayerNorm: device"),
        (lambda: nn.Linear(1, 1).to(ow.int32), "dtype must be a float"),
        (lambda: nn.Embedding(2, 2, sparse=True), "sparse is not supported"),
        (lambda: nn.Embedding(2, 2, 2), "padding_idx must be a row"),
        (lambda: nn.Conv1d(1, 1, 3, 2, "same", padding_mode="reflect"), "stride of 1"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, padding_mode="reflect"), "padding_mode"),
        (lambda: nn.ConvTranspose1d(1, 1, 3, 2)(ops.ones(1, 1, 2), [7]), r"output_size must be \[5\]"),
        (lambda: nn.BatchNorm1d(2)(ops.ones(2, 2, 2, 2)), "2 or 3 dimensions"),
        (lambda: nn.MultiheadAttention(5, 2), "num_heads must divide"),
        (lambda: attend((2, 4), (2, 3), (2, 4)), r"widths \[4, 4, 4\]"),
        (lambda: attend((2, 3, 4), (2, 1, 4), (2, 1, 4)), "the same batch"),
        (lambda: attend(*[(2, 3, 4)] * 3, key_padding_mask=ops.ones(2, 3)), r"must have the shape \(3, 2\)"),
        (lambda: nn.TransformerEncoderLayer(4, 2, activation="tanh"), "activation must be one of"),
        (lambda: nn.init.kaiming_normal_(ops.ones(3)), "at least 2 dimensions"),
        (lambda: nn.init.calculate_gain("gelu"), "nonlinearity must be one of"),
        (lambda: nn.init.trunc_normal_(ops.ones(3), a=6, b=7), "within 4 deviations"),
        (lambda: nn.init.normal_(ops.ones(3), generator=1), "must be an opwright.Generator"),
        (lambda: ow.capture(nn.init.orthogonal_)(ops.ones(2, 2)), "initialise outside"),
        (lambda: nn.Dropout2d(2), "Dropout2d: p"),
        (lambda: nn.Sequential(nn.ReLU), "must be a Module"),
        (lambda: nn.ModuleDict({"keys": nn.ReLU()}), "has an attribute of that name"),
        (lambda: nn.Module().add_module("a.b", nn.ReLU()), "no dot"),
        (lambda: nn.Module().register_parameter("a", leaf([1])), "must be a Parameter"),
        (lambda: nn.Linear(1, 1).register_buffer("weight", ops.ones(1)), "is a parameter"),
        (lambda: setattr(nn.BatchNorm1d(1), "running_mean", 0.0), "is a buffer"),
        (lambda: nn.Module().load_state_dict({}, assign=True), "assign is not supported"),
        (lambda: nn.utils.vector_to_parameters(ops.ones(3), [leaf([1, 2])]), "have 2 elements"),
        (lambda: nn.utils.rnn.pad_sequence([]), "cannot be empty"),
    ],
)
def test_refusals_name_the_cause(action, message):
    with pytest.raises(OpwrightError, match=message):
        action()
