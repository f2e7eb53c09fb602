"""The names by which a PyTorch program finds its way: the namespace, devices, dtypes, and what is missing."""

import copy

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
