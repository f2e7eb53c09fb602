"""Each op that PyTorch also has, on its samples and on random shapes: the same values, dtypes and gradients."""

import functools

import numpy as np
import pytest
from support import assert_close

import opwright as ow
from opwright.gen.pipeline import built_in_schema
from opwright.verify import cases, shapes
from opwright.verify.subject import Subject

pytestmark = pytest.mark.peer

OURS_ALONE = {
    *("rope", "partial_rope", "swiglu", "sample", "softcap", "patchify", "unpatchify", "linear_rms_norm"),
    *("gae", "clipped_policy_loss", "rnn_scan", "gru_scan", "lstm_scan", "vq_assign", "vq_ema_update"),
    *("gated_rms_norm", "causal_conv1d", "gated_delta_rule", "selective_scan", "paged_attention", "paged_append"),
    *("rand", "randn", "rand_like", "randn_like", "dropout"),  # their random numbers are not PyTorch's
    *("dropout1d", "dropout2d", "gumbel_softmax"),
    *("randint", "randint_like", "randperm", "multinomial", "bernoulli", "normal"),  # nor are these
    *("uniform_", "normal_", "exponential_", "bernoulli_"),
    *("empty", "empty_like", "new_empty"),  # PyTorch leaves their values open
    # Other files compare these with bitsandbytes, gguf and transformers.
    *("quantize", "dequantize", "quantized_linear", "quantized_embedding", "quantized_linear_cross_entropy"),
    *("moe_route", "moe_plan", "moe_gather", "moe_combine", "load_balancing_loss", "clamped_swiglu"),
    *("grouped_linear", "quantized_grouped_linear"),
}
SHARED = [op for op in built_in_schema().ops if not op.internal and op.name not in OURS_ALONE]
ADDITIONS = {"transpose_a", "transpose_b", "weight_offset", "residual", "window", "sinks", "softcap"}


NOT_COMPARABLE = {  # calls that we take, but that PyTorch refuses or gets wrong
    "linear": lambda spec: isinstance(spec["weight"], dict),
    "linear_cross_entropy": lambda spec: len(spec["input"]) > 2,
    "matmul": lambda spec: "alpha" in spec,
    "scaled_dot_product_attention": lambda spec: "dropout_p" in spec,  # its random numbers are not PyTorch's
    "group_norm": lambda spec: "bias" in spec and "weight" not in spec,
    "layer_norm": lambda spec: "values" in spec["input"],  # its gradient loses four digits to a mean of 10,000
    "scatter": lambda spec: spec.get("src") == [3, 20],  # it gives a gradient to writes that others replace
    "scatter_add": lambda spec: spec["src"] == [301],
    **dict.fromkeys(("eq", "ne", "lt", "le", "gt", "ge"), lambda spec: isinstance(spec["input"], int)),
    **dict.fromkeys(("maximum", "minimum"), lambda spec: not all(isinstance(x, list | dict) for x in spec.values())),
}


def comparable(op, spec):
    return not ADDITIONS & spec.keys() and not (op.name in NOT_COMPARABLE and NOT_COMPARABLE[op.name](spec))


def peer_call(torch, op, arguments):
    def convert(name, value):
        if isinstance(value, cases.HostTensor):
            index = value.dtype is ow.int32 and (name in ("target", "index", "indices") or op.name == "one_hot")
            return torch.tensor(value.values).to(torch.int64 if index else getattr(torch, value.dtype.name))
        if name in ("tensors", "indices"):
            return [convert(name, item) for item in value]
        if name == "normalized_shape" and isinstance(value, int):
            return [value]
        return getattr(torch, value) if name == "dtype" else value

    given = {name: convert(name, value) for name, value in arguments.items()}
    owners = [torch.nn.functional, torch, torch.Tensor]
    function = getattr(next(x for x in owners[0 if op.results else 2 :] if hasattr(x, op.name)), op.name)
    if op.name == "broadcast_tensors":  # it takes no list
        return given, lambda: function(*given["tensors"])
    leading = []
    for name in op.positional:  # by position as far as they are given, which checks their order
        if name not in given:
            break
        leading.append(name)
    return given, lambda: function(*(given[n] for n in leading), **{n: v for n, v in given.items() if n not in leading})


@pytest.mark.parametrize(
    ("op", "spec"),
    [
        pytest.param(op, spec, id=f"{op.name}-{index}")
        for op in SHARED
        for index, spec in enumerate(op.entry["samples"])
        if comparable(op, spec)
    ],
)
def test_same_as_torch(op, spec):
    compare_with_torch(op, spec)


@pytest.mark.parametrize("op", SHARED, ids=lambda op: op.name)
def test_same_as_torch_on_random_shapes(op):
    samples = [spec for spec in op.entry["samples"] if comparable(op, spec)]
    found = list(shapes.random_cases(Subject("opwright", op, seed=1), samples, 4))
    if not found:
        pytest.skip("its samples have no extent to vary")
    for spec in found:
        print(spec)
        compare_with_torch(op, spec, "scattered")


def compare_with_torch(op, spec, layout="dense"):
    import torch

    if op.name == "linear_cross_entropy" and not hasattr(torch.nn.functional, op.name):
        pytest.skip(f"PyTorch {torch.__version__} has no {op.name}")
    subject = Subject("opwright", op)
    arguments = {name: value for name, value in cases.draw(op, spec, 0).items() if name in spec}
    ours, _ = cases.for_device(op, arguments, layout if op.family != "shape" else "dense")
    theirs, call = peer_call(torch, op, arguments)
    leaves = [
        (x.requires_grad_(), y.requires_grad_())
        for name in subject.gradient_inputs(spec)
        if not (op.name.startswith("binary_cross_entropy") and name == "weight")  # PyTorch has no gradient for it
        for x, y in zip(*(side[name] if name == "tensors" else [side[name]] for side in (ours, theirs)), strict=True)
    ]
    expected = call()
    expected = torch.tensor(expected) if isinstance(expected, bool) else expected
    pairs = list(zip(subject.call(ours), expected if isinstance(expected, tuple) else [expected], strict=True))
    for actual, wanted in pairs:
        assert actual.dtype.name == str(wanted.dtype).removeprefix("torch.").replace("int64", "int32")
        assert_close(actual, wanted.detach().double(), 1e-4)
    for state in (one.name for one in op.mutated if ours.get(one.name) is not None):
        assert_close(ours[state], theirs[state], 1e-4)
    if pairs[0][0].requires_grad:
        weights = [np.random.default_rng(1).integers(-4, 5, size=actual.shape) / 4 for actual, _ in pairs]
        sum((actual * ow.tensor(w)).sum() for (actual, _), w in zip(pairs, weights, strict=True)).backward()
        sum((wanted * torch.tensor(w)).sum() for (_, wanted), w in zip(pairs, weights, strict=True)).backward()
        for x, y in leaves:
            if x.grad is not None or y.grad is not None:
                assert_close(x.grad, torch.zeros_like(y) if y.grad is None else y.grad, 1e-4)


def test_dtypes_combine_as_in_torch():
    import torch

    def operands(library, make):
        dtypes = [getattr(library, name) for name in ("float32", "float16", "bfloat16", "int32", "bool")]
        return [make(shape, dtype=dtype) for dtype in dtypes for shape in ((2,), ())]

    ours, theirs = operands(ow, ow.ops.ones), operands(torch, torch.ones)
    for a, peer_a in zip(ours, theirs, strict=True):
        for b, peer_b in zip([*ours, 2, 0.5, True], [*theirs, 2, 0.5, True], strict=True):
            wanted = str(torch.result_type(peer_a, peer_b)).removeprefix("torch.").replace("int64", "int32")
            assert (a * b).dtype.name == wanted, (a.dtype, a.shape, peer_b)


EDGES = [
    0.0,
    1e-8,
    -1e-8,
    1e-3,
    0.3,
    -0.34,
    0.78,
    0.999,
    1.0,
    1.001,
    -1.0,
    -3.0,
    5.0,
    12.0,
    -12.0,
    21.0,
    80.0,
    -80.0,
    1e5,
    -3e9,
    1e30,
]
SPECIAL = [np.inf, -np.inf, np.nan]


def values_and_gradients(function, make, *operands):
    leaves = [make(np.float32(values), requires_grad=True) for values in operands]
    result = function(*leaves)
    result.sum().backward()
    return [x.detach().numpy() for x in (result, *(leaf.grad for leaf in leaves))]


@pytest.mark.parametrize(
    "name",
    [
        op.name
        for op in built_in_schema().ops
        if op.family == "pointwise" and not op.internal and op.name not in OURS_ALONE
    ],
)
def test_functions_keep_their_relative_precision_and_special_values(name):
    import torch

    peer = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    ours = values_and_gradients(getattr(ow.ops, name), ow.tensor, EDGES + SPECIAL)
    exact = values_and_gradients(lambda x: peer(x.double()).float(), torch.tensor, EDGES + SPECIAL)
    np.testing.assert_allclose(ours[0], exact[0], rtol=2e-5, atol=1e-30)
    np.testing.assert_allclose(ours[1][: len(EDGES)], exact[1][: len(EDGES)], rtol=2e-5, atol=1e-7)


@pytest.mark.parametrize("name", ["pow", "maximum", "minimum", "clamp"])
def test_pairs_of_edge_values_with_their_ties(name):
    import torch

    pairs = np.array(np.meshgrid(*[[-3, -1, -0.5, 0, 0.5, 1, 2, 17, *SPECIAL]] * 2)).reshape(2, -1)
    ours = values_and_gradients(getattr(ow.ops, name), ow.tensor, *pairs)
    theirs = values_and_gradients(getattr(torch, name), torch.tensor, *pairs)
    finite = np.isfinite(pairs).all(0)
    np.testing.assert_allclose(ours[0], theirs[0], rtol=2e-5)
    for actual, expected in zip(ours[1:], theirs[1:], strict=True):
        np.testing.assert_allclose(actual[finite], expected[finite], rtol=2e-5, atol=1e-7)


def test_pos_weight():
    import torch

    operands = [-200, -1, 0.5, 30], [0.2, 1, 0, 0.7]
    weights = np.float32([3, 0.5, 2, 1.5])
    ours, theirs = (
        values_and_gradients(
            functools.partial(ops.binary_cross_entropy_with_logits, pos_weight=make(weights)), make, *operands
        )
        for ops, make in ((ow.ops, ow.tensor), (torch.nn.functional, torch.tensor))
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("amax", {"dim": (0, 2)}),
        ("amin", {"dim": -1}),
        ("max_pool2d", {"kernel_size": 3, "stride": 2, "padding": 1}),
        ("max_pool2d", {"kernel_size": 2}),
    ],
)
def test_ties_get_the_gradient_as_in_torch(name, settings):
    import torch

    values = np.random.default_rng(0).integers(0, 3, size=(3, 9, 8))
    peer = getattr(torch.nn.functional, name, None) or getattr(torch, name)
    ours = values_and_gradients(functools.partial(getattr(ow.ops, name), **settings), ow.tensor, values)
    theirs = values_and_gradients(functools.partial(peer, **settings), torch.tensor, values)
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


@pytest.mark.parametrize("name", ["amax", "amin", "argmax", "argmin", "logsumexp", "var", "cumsum", "softmax"])
@pytest.mark.parametrize(("length", "dim"), [(5, 0), (5, 1), (700, 0), (20000, 1)])
def test_reductions_of_special_values(name, length, dim):
    import torch

    rows = np.random.default_rng(0).normal(size=(32, length)).astype(np.float32)
    rows[0], rows[1, 1], rows[2, -1], rows[3, [0, 3]], rows[4, 2:4] = -np.inf, np.inf, np.nan, -np.inf, np.nan
    values = rows if dim else rows.T.copy()
    assert_close(getattr(ow.ops, name)(ow.tensor(values), dim), getattr(torch, name)(torch.tensor(values), dim), 1e-3)


@pytest.mark.parametrize(
    "key", ["i", ":, i", "i, j", "i, :, j", "0, :, j", "..., j, None", "i, 1:, j, ::2", "[0, -1]", "None, i, None, j"]
)
def test_indexing_by_tensors(key):
    import torch

    values = np.random.default_rng(0).normal(size=(4, 5, 6, 7))
    picks = {"i": np.array([[3], [-4], [3]]), "j": np.array([1, -1])}
    ours, theirs = (
        values_and_gradients(
            lambda x, make=make: eval(f"x[{key}]", {"x": x} | {n: make(v) for n, v in picks.items()}) ** 2, make, values
        )
        for make in (ow.tensor, torch.tensor)
    )
    for actual, expected in zip(ours, theirs, strict=True):
        assert_close(actual, expected)


WITH_A_NUMBER = {
    "add": lambda x, c: x + c,
    "sub from": lambda x, c: c - x,
    "alpha": lambda x, c: x.add(x * 2, alpha=c),
    "in place": lambda x, c: x.sub_(c),
    "mul": lambda x, c: c * x,
    "div": lambda x, c: x / c,
    "pow": lambda x, c: x.abs() ** c,
    "base": lambda x, c: c**x,
    "eq": lambda x, c: x == c,
    "gt": lambda x, c: x > c,
    "clamp": lambda x, c: x.clamp(c),
}


@pytest.mark.parametrize("name", WITH_A_NUMBER)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_number_beside_16_bit_floats_gives_the_same_bits(name, dtype):
    import torch

    values = [0.9, *np.random.default_rng(0).normal(size=63).tolist()]
    ours, theirs = (WITH_A_NUMBER[name](lib.tensor(values).to(getattr(lib, dtype)), 0.9) for lib in (ow, torch))
    assert ours.tolist() == theirs.tolist()
