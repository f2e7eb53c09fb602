"""The names by which a PyTorch program finds its way: the namespace, devices, dtypes, and what is missing."""

import copy
import io

import numpy as np
import pytest
from support import python

import opwright as ow
import opwright.nn.functional as F
from opwright.errors import ArgumentError, ArgumentTypeError, CaptureError


def test_every_op_is_at_the_top_and_in_functional():
    for name in ow.ops.__all__:
        assert getattr(ow, name) is getattr(F, name) is getattr(ow.ops, name)


def test_import_star_hides_no_builtin_but_bool_and_the_generator_loads_no_op():
    code = """
import builtins, sys
from opwright import cli, gen
print("opwright.generated" in sys.modules)
from opwright import *
print([name for name in dir() if hasattr(builtins, name) and name[0] != "_"])
"""
    assert python(code) == "False\n['bool']\n"


@pytest.mark.parametrize("name", ["cpu", "cuda", "cuda:0", "mps", 0, ow.device("cuda", 0), ow.Tensor.device])
def test_every_name_means_the_one_device(name):
    x = ow.ones(2, device=name).to(name, ow.float16, non_blocking=True)
    assert (x.tolist(), x.dtype) == ([1, 1], ow.half)
    assert x.device == ow.device(name) == copy.deepcopy(x.device)
    leaf = ow.tensor([1.0], requires_grad=True, device=name)
    assert leaf.to(name) is leaf.to(device=name) is leaf.cuda() is leaf


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ow.zeros(1, device="cuda:1"), ArgumentError, "zeros: device: a process has one device"),
        (lambda: ow.zeros(1).to("meta"), ArgumentError, "one of webgpu, cpu"),
        (lambda: ow.zeros(1).to("float16"), ArgumentError, "got 'float16'"),
        (lambda: ow.zeros(1).to(np.float32), ArgumentTypeError, "give a dtype"),
        (lambda: ow.zeros(1).to(ow.half, dtype=ow.float), ArgumentTypeError, "give a dtype"),
        (lambda: ow.tensor(1, device=1.5), ArgumentTypeError, "a device is a name"),
        (lambda: ow.finfo(ow.long), ArgumentTypeError, "floats"),
        (lambda: ow.Tensor((2, 3)), ArgumentTypeError, "extents, a list or an array"),
        (lambda: ow.LongTensor([2**31]), OverflowError, "int32"),
        (lambda: ow.float64, AttributeError, "'float64': the widest float is float32"),
        (lambda: ow.zeros(1).double(), AttributeError, "'double': the widest float is float32"),
        (lambda: ow.nn.Conv3d, AttributeError, "opwright.nn has no attribute 'Conv3d': convolutions"),
        (lambda: F.log_softmin, AttributeError, "the nearest is log_softmax"),
        (lambda: ow.optim.Adagrad, AttributeError, "use AdamW"),
        (lambda: ow.ones(2).sum(0, axis=0), ArgumentTypeError, "dim and axis are the same argument"),
        (lambda: ow.ones(2).softmax(), ArgumentTypeError, "dim must be an integer"),
        (lambda: ow.linalg.norm(ow.ones(2, 2), 2), ArgumentError, "'fro' over two"),
        (lambda: ow.linalg.svd, AttributeError, "no decompositions"),
        (lambda: ow.set_default_dtype(ow.half), ArgumentError, "stays float32"),
        (lambda: ow.nn.DataParallel(ow.nn.ReLU(), [0, 1]), ArgumentError, "one device"),
        (lambda: ow.utils.data.WeightedRandomSampler([1, 0], 2, False), ArgumentError, "at least 2 positive"),
        (lambda: ow.load(io.BytesIO(b"text")), ow.OpwrightError, "^the open file: truncated"),
        (lambda: ow.math, AttributeError, "no attribute 'math'"),
    ],
)
def test_what_cannot_be_done_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_weights_moved_to_the_cpu_stay_as_they_were():
    layer = ow.nn.Linear(2, 3)
    best = {name: value.cpu() for name, value in layer.state_dict().items()}
    before, copies = best["weight"].tolist(), [layer.weight.cpu().detach(), layer.weight[:].to("cpu")]
    with ow.no_grad():
        copies.append(layer.weight.to("cpu"))
        layer.weight.zero_()
    assert best["weight"].tolist() == before != layer.weight.tolist()
    assert [copy.tolist() for copy in copies] == [before] * 3


def test_a_0_d_tensor_stands_for_a_number_unless_that_loses_something():
    x, start = ow.arange(6), ow.tensor(2)
    assert x[start : start + 3].tolist() == [2, 3, 4]
    with pytest.raises(CaptureError, match="reading a value back"):
        ow.capture(lambda x, start: x[start:])(x, start)
    with pytest.raises(ArgumentTypeError, match="must be a number"):
        F.leaky_relu(x.float(), ow.tensor(0.1, requires_grad=True))


def test_numpy_takes_a_copy_through_dlpack():
    x = ow.arange(6).view(2, 3).T
    array = np.from_dlpack(x)
    x.zero_()
    assert array.tolist() == ow.from_dlpack(array).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_values_go_through_an_open_file():
    file = io.BytesIO()
    ow.save({"x": ow.arange(3), "epoch": 2}, file)
    file.seek(0)
    state = ow.load(file, map_location="cpu", weights_only=False)
    assert (state["x"].tolist(), state["epoch"]) == ([0, 1, 2], 2)


DRAWS = [
    lambda g: ow.randn(5, generator=g),
    lambda g: ow.rand_like(ow.ones(5), generator=g),
    lambda g: ow.randint(99, (5,), generator=g),
    lambda g: ow.zeros(9).bernoulli_(generator=g),
    lambda g: ow.nn.init.kaiming_uniform_(ow.zeros(2, 3), generator=g),
    lambda g: ow.nn.init.trunc_normal_(ow.zeros(5), generator=g),
    lambda g: ow.tensor(ow.utils.data.random_split(range(20), [9, 11], g)[0].indices),
    lambda g: next(iter(ow.utils.data.DataLoader(range(20), 9, shuffle=True, generator=g))),
]


@pytest.mark.parametrize("draw", DRAWS)
def test_a_generator_is_a_stream_of_its_own(draw):
    ow.manual_seed(7)
    wanted = [draw(None).tolist() for _ in range(2)]
    state, generator = ow.get_rng_state(), ow.Generator().manual_seed(7)
    twin = copy.deepcopy(generator)
    assert [draw(generator).tolist() for _ in range(2)] == wanted
    assert draw(twin).tolist() == wanted[0] != wanted[1]
    assert ow.get_rng_state() == state


def test_generators_under_capture_and_checkpointing():
    def run(wrap):
        ow.manual_seed(0)
        generators, x = [ow.Generator().manual_seed(seed) for seed in (1, 2)], ow.ones(5, requires_grad=True)

        def step(generator):
            x.grad = None
            noise = ow.nn.utils.checkpoint(lambda x: x * ow.randn(5, generator=generator) * ow.randn(5), x)
            noise.sum().backward()
            return noise.detach(), x.grad, ow.randn(5, generator=ow.Generator()), ow.randn(5, generator=generators[0])

        step = wrap(step)
        results = []
        for turn in (0, 0, 0, 1, 1, 1, None, 1, 1):
            if turn is None:
                generators[0] = ow.Generator().manual_seed(3)
            else:
                results.append([one.tolist() for one in step(generators[turn])])
        return results, [one.get_state() for one in generators]

    results, states = run(ow.capture)
    assert (results, states) == run(lambda step: step)
    assert states == [(3, 2), (2, 5)]
    for noise, grad, *_ in results:
        assert noise == pytest.approx(grad)


def test_a_hard_gumbel_draw_is_one_hot_with_the_soft_ones_gradient():
    logits, grads = ow.tensor([0.1, 0.2, 0.7]).log().requires_grad_(), []
    for hard in (False, True):
        ow.manual_seed(0)
        draws = F.gumbel_softmax(logits.expand(4000, 3), 0.5, hard)
        grads.append(ow.autograd.grad(draws[:, 0].sum(), logits)[0].tolist())
    assert set(draws.numpy().flat) == {0, 1}
    assert draws.numpy().mean(0) == pytest.approx([0.1, 0.2, 0.7], abs=0.03)
    assert grads[1] == pytest.approx(grads[0])


def test_capture_refuses_a_gradient_mode_that_is_left_changed():
    def step(x):
        ow.set_grad_enabled(False)
        return x + 1

    with ow.enable_grad(), pytest.raises(CaptureError, match="gradient mode"):
        ow.capture(step)(ow.ones(1))
