"""PyTorch's everyday modules, their containers and their hooks, each as a program that runs under both libraries."""

import copy
import inspect
from collections import OrderedDict

import numpy as np
import pytest
from support import normal
from twins import agree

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
    net.table = torch.ones(1)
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
