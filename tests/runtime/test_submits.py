"""Nothing fails in silence: submits are bounded and counted, waits end, and compiles show."""

import dataclasses
import logging

import pretended
import pytest

import opwright as ow
from opwright import ops
from opwright.errors import DeviceError
from opwright.generated import kernels
from opwright.runtime.backends import adapters, runtimes
from opwright.runtime.calls.launch import launch_map
from opwright.runtime.device import current, device, progress

pytestmark = pytest.mark.both_runtimes


@pytest.fixture
def own_device(monkeypatch):
    """A second device, which a test may ruin."""
    current()
    monkeypatch.setattr(device, "_device", device.open_adapter(device.Device))
    return current()


def drop_next_submit(backend):
    """As Metal does with a command buffer that it kills: it reports success."""

    def submitting(_):
        del backend._submitting
        return backend._submitting(backend._lib.wgpuCommandEncoderFinish(backend._encoder(), backend._ffi.NULL))

    backend._submitting = submitting


@pytest.mark.parametrize("then", [lambda x: x.item(), lambda x: (x + 1).item(), lambda _: ow.synchronize()])
def test_a_dropped_submit_is_raised_by_every_later_read(own_device, then):
    x = ow.tensor([1.0])
    assert x.add_(1).item() == 2
    drop_next_submit(own_device.backend)
    x.add_(1)
    own_device.stream.flush()
    for _ in range(2):
        with pytest.raises(DeviceError, match="did not run all that it was given"):
            then(x)


def test_a_dropped_read_does_not_give_the_last_reads_bytes(own_device):
    x, y = ow.tensor([1.0]), ow.tensor([2.0])
    assert x.item() == 1
    drop_next_submit(own_device.backend)
    with pytest.raises(DeviceError, match="did not run all"):
        y.item()


@pytest.mark.parametrize("captured", [False, True])
def test_a_submit_ends_when_its_work_is_enough(monkeypatch, captured):
    x, stream, sizes = ops.ones(256, 256), current().stream, []
    monkeypatch.setattr(stream, "most_work", 130_000_000)  # a product is 34 million, and its bytes 13 more

    def products():
        for _ in range(12):
            y = x @ x
        return y

    call = ow.capture(products) if captured else products
    for _ in range(3):
        call()
    ow.synchronize()
    submit = stream.submit
    monkeypatch.setattr(stream, "submit", lambda batch, claim: (sizes.append(len(batch)), submit(batch, claim)))
    assert call().numpy()[0, 0] == 256
    products_in_one = max(sizes) * 12 // sum(sizes)
    assert products_in_one == (2 if captured else 3)


def test_a_wait_for_a_device_that_hangs_ends(own_device, monkeypatch):
    backend, x = own_device.backend, ow.tensor([1.0])
    backend._polls = True  # wgpu's way on Metal
    assert x.add_(1).item() == 2
    ow.empty_cache()
    module = runtimes._module(own_device.adapter.runtime)
    real = module.lib
    silent = {"wgpu": ["wgpuDevicePoll", "wgpuBufferMapAsync"], "dawn": ["wgpuInstanceWaitAny"]}

    class Hung:
        def __getattr__(self, name):
            return (lambda *_: 0) if name in silent[own_device.adapter.runtime] else getattr(real, name)

    monkeypatch.setattr(module, "lib", Hung())
    backend.timeout = 0.01
    for wait in (x.item, ow.empty_cache):
        with pytest.raises(DeviceError, match=r"has not answered for 0\.01 seconds"):
            wait()


def test_metal_gets_a_memory_limit_and_small_workgroups(monkeypatch):
    monkeypatch.delenv("OPWRIGHT_MEMORY_LIMIT", raising=False)
    limits = {"max-compute-invocations-per-workgroup": 1024, "max-compute-workgroup-size-x": 1024}
    metal = dataclasses.replace(current().adapter, name="Apple M1", api="Metal", kind="IntegratedGPU", limits=limits)
    vulkan = dataclasses.replace(metal, api="Vulkan")
    assert [adapters.max_threads(one) for one in (metal, vulkan)] == [256, 1024]
    assert 0 < device._memory_limit(metal) < device._memory_limit(vulkan)


def test_on_metal_a_workgroup_that_could_be_skipped_is_refused():
    with pretended.opened(pretended.profile("Apple", "Metal", "IntegratedGPU", 32768, 1024, 10)):
        x, kernel = ops.ones(1), dataclasses.replace(kernels.NEG, workgroup=512)
        with pytest.raises(ow.errors.LimitError, match="512 invocations"):
            launch_map(kernel, (x, x), (), (), x.shape)


def test_kernels_are_compiled_side_by_side_and_waited_for_at_the_submit():
    x, y, stream = ow.tensor([1.0]), ow.tensor([0.0]), current().stream
    ow.synchronize()
    for _ in range(20):
        launch_map(dataclasses.replace(kernels.NEG, name="neg"), (x, y), (), (), x.shape)
    assert [bound.pipeline.handle for bound, *_ in stream.pending] == [None] * 20
    assert y.item() == -1


def test_a_kernel_that_the_driver_refuses_in_the_background_is_named_at_each_use():
    x, y, kernel = ow.tensor([1.0]), ow.tensor([0.0]), dataclasses.replace(kernels.NEG, workgroup=1 << 14)
    ow.synchronize()
    for _ in range(2):
        launch_map(kernel, (x, y), (), (), x.shape)
        with pytest.raises(DeviceError, match=r"(?s)could not compile the kernel neg.*16384"):
            y.item()
    assert (-x).item() == -1


def test_compiling_is_mentioned_after_a_moment_and_then_ever_less_often(caplog):
    shown = progress.Progress()
    with caplog.at_level(logging.INFO, "opwright"):
        for _ in range(100):
            shown.add(0.5, 1)
    assert [record.args for record in caplog.records] == [(2 * at, at) for at in (2, 4, 8, 16, 31, 46)]
