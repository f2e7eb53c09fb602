"""What a signal handler raises reaches the program as itself, wherever it lands."""

import contextlib
import dataclasses
import signal
import sys

import pytest

import opwright as ow
from opwright import _files, testing
from opwright.gen import project
from opwright.gen.pipeline import generate
from opwright.generated import kernels
from opwright.runtime.calls.launch import launch_map
from opwright.runtime.device import shader


@contextlib.contextmanager
def timing_out_in(function):
    """A handler raises as the first function of this name starts, and the block must raise the same."""
    error = TimeoutError("the watchdog's")

    def handler(*_):
        raise error

    def trace(frame, *_):
        if frame.f_code.co_name == function:
            sys.settrace(None)
            signal.raise_signal(signal.SIGINT)

    earlier = signal.signal(signal.SIGINT, handler)
    try:
        sys.settrace(trace)
        with pytest.raises(TimeoutError) as caught:
            yield
        assert caught.value is error
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        sys.settrace(None)
        signal.signal(signal.SIGINT, earlier)


# Jinja drops whatever is raised in `as_const`, where it folds constants.
@pytest.mark.parametrize("function", ["read_text", "as_const", "create_pipeline"])
def test_during_a_compile(function):
    x, y, kernel = ow.tensor([1.0]), ow.tensor([0.0]), dataclasses.replace(kernels.NEG)
    shader._environment.cache_clear()
    with timing_out_in(function):
        launch_map(kernel, (x, y), (), (), x.shape)
    launch_map(kernel, (x, y), (), (), x.shape)
    assert y.item() == -1


@pytest.mark.parametrize("function", ["open", "_sections"])
def test_while_generating(pack, function):
    found = project.require(pack.root)
    with timing_out_in(function):
        generate(found)


def test_while_verifying(pack):
    with timing_out_in("check_values"):
        testing.check_op(pack.root, "swish")


def test_while_reading_or_writing_a_file(tmp_path):
    with timing_out_in("open"):
        _files.write_json(tmp_path / "file", {})
    with timing_out_in("open"):
        _files.read_text(tmp_path / "file")
