"""PyTorch's everyday modules, their containers and their hooks, each as a program that runs under both libraries."""

import copy
import inspect
from collections import OrderedDict

import numpy as np
import pytest
from support import normal
from twins import agree

import opwright as ow
from opwright import nn

pytestmark = pytest.mark.peer
CLASSES = np.array([2, 0, 1, 2, 1])
CHANCES = np.random.default_rng(0).uniform(0.1, 0.9, (2, 5, 3)).astype(np.float32)


def build(torch, text):
    """The module that the text makes, with the same weights in either library."""
    module = eval(text, {**vars(torch.nn), "torch": torch})
    weights = {name: normal(*p.shape, seed=at) * 0.4 for at, (name, p) in enumerate(module.named_parameters())}
    module.load_state_dict({name: torch.tensor(values) for name, values in weights.items()}, strict=False)
    return module


def trained(text, call=lambda torch, module, *inputs: module(*inputs)):
    """Two steps of training and one of evaluation: their results, the parameters' gradients, and the state."""

    def program(torch, *inputs):
        module = build(torch, text)
        results = [call(torch, module.train(mode), *inputs) for mode in (True, True, False)]
        if parameters := [p for p in module.parameters() if p.requires_grad]:
            outputs = [result[0] if isinstance(result, tuple) else result for result in results]
            loss = sum((y * torch.tensor(normal(*y.shape))).sum() for y in outputs)
            results.append(torch.autograd.grad(loss, parameters, retain_graph=True))
        return results, dict(module.state_dict()), [name for name, _ in module.named_modules()]

    return program


def test_each_has_pytorchs_arguments_and_defaults():
    import torch

    def spelled(function):
        given = inspect.signature(function).parameters.values()
        return [(p.name, p.kind, getattr(p.default, "__name__", p.default)) for p in given if "*" not in str(p)]

    shared = [name for name in nn.__all__ if inspect.isclass(getattr(torch.nn, name, None))]
    # PyTorch's recurrent layers take *args, its Hardtanh two obsolete names, and our RMSNorm an offset.
    for name in set(shared) - {
        "Module",
        "Parameter",
        "Buffer",
        "Sequential",
        "RNN",
        "GRU",
        "LSTM",
        "Hardtanh",
        "RMSNorm",
    }:
        assert spelled(getattr(nn, name).__init__) == spelled(getattr(torch.nn, name).__init__), name


PADS = ("Zero", "Reflection", "Replication", "Circular")
MODULES = {
    "ab": [
        *("ReLU()", "LeakyReLU(0.2)", "ELU(0.5)", "GELU('tanh')", "SiLU()", "Mish()", "SELU()", "ReLU6()", "Tanh()"),
        *("Hardtanh(-0.5, 0.7)", "Hardsigmoid()", "Hardswish()", "Softplus(2.0, 1.0)", "Sigmoid()", "LogSigmoid()"),
        *("PReLU()", "Softmax(0)", "LogSoftmax(dim=-1)", "Identity(3, bias=True)", "Dropout(0.0)", "Flatten(0)"),
    ],
    "a4": [
        "GLU()",
        "BatchNorm1d(4)",
        "BatchNorm1d(4, momentum=None, bias=False)",
        "Linear(4, 3, False, 'cpu')",
        "RMSNorm(4, 1e-3)",
    ],
    "a49": [
        *("MaxPool1d(3, 2, 1, ceil_mode=True)", "AvgPool1d(2)", "AdaptiveMaxPool1d(4)", "AdaptiveAvgPool1d(2)"),
        *("PReLU(4, 0.1)", "BatchNorm1d(4, 0.1, 0.5, track_running_stats=False)", "Dropout1d(0.0)"),
        "InstanceNorm1d(4, affine=True, track_running_stats=True)",
        *(f"{kind}Pad1d((2, 1))" for kind in PADS),
        *(f"Conv1d(4, 2, 4, padding='same', dilation=3, padding_mode='{mode}')" for mode in ("reflect", "circular")),
        *("ConstantPad1d(2, 1.5)", "Unflatten(-1, (3, -1))"),
        "ConvTranspose1d(4, 6, 3, 2, 1, 1, 2, dilation=2)",
    ],
    "2465": [
        *("MaxPool2d(2)", "AvgPool2d((3, 2), 1, 1, count_include_pad=False)", "AdaptiveMaxPool2d((2, 3))"),
        *("AdaptiveAvgPool2d((None, 1))", "Upsample(scale_factor=2)", "Upsample((4, 7), mode='bilinear')"),
        *("UpsamplingBilinear2d(8)", "UpsamplingNearest2d(scale_factor=3)", "Flatten()", "Dropout2d(0.0)"),
        *("Sequential(PixelShuffle(2), PixelUnshuffle(2))", "InstanceNorm2d(4)", "GroupNorm(2, 4, bias=False)"),
        *(f"{kind}Pad{axes}d(2)" for kind in PADS for axes in (2, 3)),
        *("ConstantPad2d((1, 0, -1, 2), 3.0)", "Conv2d(4, 2, 3, 2, (1, 2), padding_mode='replicate')"),
        "ConvTranspose2d(4, 2, (4, 3), 2, 1, bias=False)",
        "Sequential(Conv2d(4, 2, 3), ReLU(True), BatchNorm2d(2), LeakyReLU(0.2, True), Dropout(0.0, True))",
        "Sequential(Flatten(), Linear(120, 3), SiLU(inplace=True), Hardswish(True), Linear(3, 2), ELU(inplace=True))",
    ],
    "465": ["InstanceNorm2d(4, affine=True, track_running_stats=True)"],
    "24323": ["BatchNorm3d(4)", "InstanceNorm3d(4)"],
}


@pytest.mark.parametrize(("text", "shape"), [(text, shape) for shape, texts in MODULES.items() for text in texts])
def test_modules_of_one_input(text, shape):
    agree(trained(text), shape, tolerance=3e-4)


@pytest.mark.filterwarnings("ignore:Implicit dimension")
@pytest.mark.parametrize("shape", ["a", "ab", "abc", "abcd"])
def test_softmax_guesses_the_same_dimension(shape):
    agree(trained("Softmax()"), shape)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("MSELoss(reduction='sum')", ("ab", "ab")),
        ("L1Loss()", ("ab", "ab")),
        ("SmoothL1Loss(beta=0.5)", ("ab", "ab")),
        ("HuberLoss('none', 0.5)", ("ab", "ab")),
        ("KLDivLoss(reduction='batchmean', log_target=True)", ("ab", "ab")),
        ("CosineSimilarity(-1)", ("ab", "ab")),
        ("NLLLoss(torch.tensor([1.0, 2, 3]), ignore_index=0)", ("53", CLASSES)),
        ("CrossEntropyLoss(label_smoothing=0.1)", ("53", CLASSES)),
        ("CrossEntropyLoss(torch.tensor([1.0, 2, 3]))", ("53", CLASSES)),
        ("BCELoss(torch.tensor([1.0, 2, 3]))", tuple(CHANCES)),
        ("BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2, 3]))", ("53", CHANCES[0])),
        ("Embedding(3, 4, -1)", (CLASSES,)),
        ("Embedding.from_pretrained(torch.ones(3, 2), freeze=False, padding_idx=0)", (CLASSES,)),
    ],
)
def test_modules_of_other_inputs(text, inputs):
    agree(trained(text), *inputs)


def test_a_transposed_convolution_takes_its_output_size():
    agree(trained("ConvTranspose2d(2, 2, 3, 2, 1)", lambda torch, layer, x: layer(x, output_size=(1, 2, 6, 7))), "1234")


def test_a_batch_norm_can_stop_tracking():
    def call(torch, layer, x):
        layer.track_running_stats = not layer.num_batches_tracked.item()
        return layer(x)

    agree(trained("BatchNorm1d(3)", call), "53")


def masks(torch, queries=4, keys=5):
    """For a batch of 3 and 2 heads. No query loses all its keys."""
    rng = np.random.default_rng(0)
    return {
        "hidden": torch.tensor((rng.random((queries, keys)) < 0.4) & (np.arange(keys) > 0)),
        "by_head": torch.tensor(normal(6, queries, keys)),
        "padding": torch.tensor(np.arange(keys) >= np.array([[keys], [2], [3]])),
        "causal": torch.nn.Transformer.generate_square_subsequent_mask(queries),
    }


def calling(text):
    return lambda torch, m, *inputs: eval(text, {"m": m, **dict(zip("xyz", inputs, strict=False)), **masks(torch)})


@pytest.mark.filterwarnings("ignore:Support for mismatched")
@pytest.mark.parametrize("weights", ["need_weights=False", "need_weights=True", "average_attn_weights=False"])
@pytest.mark.parametrize(
    ("settings", "arguments", "shapes"),
    [
        ("", "x, x, x", ["438"]),
        ("batch_first=True", "x, x, x, attn_mask=causal, is_causal=True", ["348"]),
        ("bias=False", "x, x, x, padding[:, :4], attn_mask=causal, is_causal=True", ["438"]),
        ("", "x, y, y, padding, attn_mask=hidden", ["438", "538"]),
        ("batch_first=True", "x, y, z, attn_mask=by_head", ["348", "358", "358"]),
        ("kdim=3, vdim=6", "x, y, z, padding, attn_mask=by_head", ["438", "533", "536"]),
        ("add_bias_kv=True, add_zero_attn=True", "x, y, y, padding, attn_mask=hidden", ["438", "538"]),
        ("", "x, y, y, padding[1], attn_mask=by_head[:2]", ["48", "58"]),
        ("batch_first=True", "x, y, y", ["48", "58"]),
    ],
)
def test_multihead_attention(settings, arguments, shapes, weights):
    program = trained(f"MultiheadAttention(8, 2, {settings})", calling(f"m({arguments}, {weights})"))
    agree(program, *shapes, tolerance=1e-3)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    ("text", "arguments", "shapes"),
    [
        ("TransformerEncoderLayer(8, 2, 6, 0.0, GELU(), norm_first=True)", "x, causal, is_causal=True", ["438"]),
        ("TransformerDecoderLayer(8, 2, 6, 0.0, 'gelu', bias=False)", "x, y, causal, hidden", ["438", "538"]),
        (
            "TransformerEncoder(TransformerEncoderLayer(8, 2, 6, 0.0, batch_first=True), 2)",
            "x, src_key_padding_mask=padding",
            ["358"],
        ),
        (
            "TransformerDecoder(TransformerDecoderLayer(8, 2, 6, 0.0, norm_first=True), 2, LayerNorm(8))",
            "x, y, causal, tgt_is_causal=True",
            ["48", "58"],
        ),
        (
            "Transformer(8, 2, 1, 1, 6, 0.0)",
            "y, x, None, causal, hidden, padding, memory_key_padding_mask=padding",
            ["438", "538"],
        ),
    ],
)
def test_transformers(text, arguments, shapes):
    agree(trained(text, calling(f"m({arguments})")), *shapes, tolerance=1e-3)


def assert_alike(ours, theirs):
    """Two samples of one distribution: their empirical distribution functions are near, by Kolmogorov's bound."""
    ours, theirs = np.sort(ours.numpy().ravel()), np.sort(theirs.detach().numpy().ravel())
    gap = np.abs(np.searchsorted(ours, ours, "right") - np.searchsorted(theirs, ours, "right")).max() / len(ours)
    assert len(ours) == len(theirs)
    assert gap < 3.5 / len(ours) ** 0.5


def seeded(program):
    import torch

    return [(library.manual_seed(0), program(library))[1] for library in (ow, torch)]


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize(
    "text",
    [
        *("Linear(20, 900)", "Embedding(30, 300, 1)", "Conv1d(8, 900, 3, groups=2)", "ConvTranspose2d(4, 900, 2)"),
        *("PReLU(100)", "BatchNorm1d(100)", "Transformer(64, 2, 1, 1, 256)"),
        "MultiheadAttention(256, 2, add_bias_kv=True, kdim=30)",
    ],
)
def test_layers_start_from_the_same_distributions(text):
    ours, theirs = seeded(lambda torch: eval(text, vars(torch.nn)).state_dict())
    for name in theirs:
        assert_alike(ours[name], theirs[name])


@pytest.mark.parametrize(
    "text",
    [
        *("uniform_(x, -1, 3)", "normal_(x, 1, std=0.1)", "constant_(x, 0.5)", "ones_(x)", "zeros_(x)"),
        *("trunc_normal_(x, std=0.02)", "trunc_normal_(x, 1, 2, a=0, b=6)", "trunc_normal_(x, 0, 1, 1.5, 9)"),
        *("xavier_uniform_(x, calculate_gain('tanh'))", "xavier_normal_(x)", "kaiming_uniform_(x, a=5**0.5)"),
        *("kaiming_normal_(x, mode='fan_out', nonlinearity='relu')", "orthogonal_(x, 2)"),
    ],
)
def test_initialisers_draw_from_the_same_distributions(text):
    def program(torch):
        x = torch.nn.Parameter(torch.full((64, 128, 3), 9.0))
        assert eval(text, {**vars(torch.nn.init), "x": x}) is x
        return x

    assert_alike(*seeded(program))


def test_gains_and_the_identity():
    def program(torch):
        init, kinds = torch.nn.init, ("linear", "conv_transpose2d", "sigmoid", "relu", "selu", "leaky_relu")
        gains = [float(init.calculate_gain(kind, slope)) for kind in kinds for slope in (None, 0.2)]
        return gains, init.eye_(torch.ones(2, 3))

    agree(program)


def names(named):
    return [name for name, _ in named]


def lists(torch):
    a, b, c = (torch.nn.Linear(1, size) for size in (1, 2, 3))
    named = torch.nn.Sequential(OrderedDict(first=a, act=torch.nn.ReLU(), last=b))
    named.add_module("extra", c)
    named[1] = torch.nn.Tanh()
    plain = torch.nn.Sequential(a).append(b).extend([c, a])
    plain.insert(1, torch.nn.ReLU())
    del plain[-2]
    listed = torch.nn.ModuleList([a, None])
    listed += [b, c]
    listed.insert(0, c)
    popped = listed.pop(1)
    parameters = torch.nn.ParameterList([torch.ones(2), a.bias]).append(torch.nn.Parameter(torch.ones(3)))
    parameters[0] = torch.zeros(4)
    held = named, named[1:], plain, plain[::2], plain + plain, listed, listed[1:], parameters, parameters[1:]
    shapes = [{key: tuple(value.shape) for key, value in one.state_dict().items()} for one in held]
    return shapes, [[type(x).__name__ for x in one] for one in held], popped is a, names(plain.named_children())


def dicts(torch):
    modules = torch.nn.ModuleDict({"z": torch.nn.Linear(1, 2), "empty": None, "a": torch.nn.ReLU()})
    modules.update([("m", torch.nn.Linear(1, 3))])
    modules.late = torch.nn.Tanh()
    del modules["a"]
    parameters = torch.nn.ParameterDict({"z": torch.ones(1), "a": torch.nn.Parameter(torch.ones(2))})
    parameters["b"] = torch.zeros(3)
    found = "z" in modules, "a" in modules, modules.z is modules["z"], parameters.get("no"), len(parameters.pop("z"))
    return found, [(list(one), len(one), names(one.items()), list(one.state_dict())) for one in (modules, parameters)]


def members(torch):
    class Frozen(torch.nn.BatchNorm1d):
        def train(self, mode=True):
            return super().train(False)

    net = torch.nn.Module()
    net.norm, net.first, net.second = Frozen(2), torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    net.second.weight, net.again = net.first.weight, net.norm
    net.register_buffer("kept", torch.ones(1))
    net.register_buffer("dropped", torch.ones(1), persistent=False)
    net.register_parameter("gain", torch.nn.Parameter(torch.ones(2)))
    net.register_parameter("absent", None)
    net.table, net.cache = torch.nn.Buffer(torch.ones(2)), torch.nn.Buffer(torch.ones(2), persistent=False)
    net.kept, net.cache = net.kept * 2, net.cache * 3
    net.register_module("last", torch.nn.Sequential(torch.nn.ReLU()))
    net.set_submodule("last.0", torch.nn.Tanh())
    del net.table
    net.table, net._state, net._mode, net._hooks, net.first._state = torch.ones(1), 0, "own", [], None
    twin = (
        copy.deepcopy(net).to("cpu").cpu().to("cpu", torch.float16).bfloat16().half().float().to(dtype=torch.bfloat16)
    )
    return (
        [names(walk(recurse=False)) for walk in (twin.named_parameters, twin.named_buffers)],
        [names(twin.named_parameters("p", remove_duplicate=False)), names(twin.named_buffers())],
        [names(twin.named_children()), names(twin.named_modules(remove_duplicate=False)), list(twin.buffers())],
        [list(twin.state_dict(prefix="net.")), twin.state_dict(keep_vars=True)["gain"] is twin.gain],
        [module.training for module in twin.eval().train().modules()],
        twin.get_parameter("second.weight") is twin.get_submodule("first").weight,
        twin.get_buffer("norm.running_var"),
    )


def utilities(torch):
    utils, layer = torch.nn.utils, build(torch, "Linear(3, 2)")
    utils.vector_to_parameters(utils.parameters_to_vector(layer.parameters()).detach() * 2, layer.parameters())
    (layer(torch.arange(3.0)) ** 2).sum().backward()
    utils.clip_grad_value_(layer.parameters(), 0.7)
    rows = [torch.arange(length) + 1 for length in (2, 0, 3)]
    padded = utils.rnn.pad_sequence(rows, True, -1), utils.rnn.pad_sequence([layer.weight, layer.weight[:1]])
    return padded, utils.rnn.pad_sequence(rows, padding_side="left"), layer.weight.grad.clone()


@pytest.mark.parametrize("program", [lists, dicts, members, utilities])
def test_programs(program):
    agree(program)


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
def test_hooks_run_in_the_same_order_and_replace_the_same_values():
    def program(torch, x, y):
        class Pair(torch.nn.Module):
            def forward(self, x, count, y, *, scale=1.0):
                return x * y * scale, count, (x + y).tanh(), y.detach()

        pair, linear, log = Pair(), build(torch, "Linear(3, 3)"), []

        def note(name, result=lambda *given: None):
            def hook(module, *given):
                log.append((name, [[x.detach() if torch.is_tensor(x) else x for x in part] for part in given[:2]]))
                return result(*given)

            return hook

        pair.register_forward_pre_hook(note("pre", lambda args, kwargs: (args, {"scale": 3.0})), with_kwargs=True)
        pair.register_forward_pre_hook(note("first", lambda args: (args[0] + 1, *args[1:])), prepend=True)
        pair.register_forward_hook(note("post", lambda args, output: (output[0] * 2, *output[1:])))
        pair.register_forward_hook(note("removed")).remove()
        pair.register_full_backward_pre_hook(note("before", lambda grads: (grads[0] * 5, *grads[1:])))
        pair.register_full_backward_hook(note("after", lambda grads, _: (grads[0] * 7, None, grads[2] - 1)))
        linear.register_forward_pre_hook(lambda module, args: args[0] * 2)
        linear.register_full_backward_hook(note("no input needs a gradient"))
        result = pair(x, 4, y * linear(x.detach()))[0]
        gradients = torch.autograd.grad(result.sum(), [x, y, linear.weight])
        pair.register_forward_hook(lambda module, args, output: log.append(output), always_call=True)
        with pytest.raises(TypeError):
            pair(x)
        return log, gradients

    agree(program, "a3", "a3")
