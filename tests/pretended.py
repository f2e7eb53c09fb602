"""A GPU that is not here: ops plan for it and render its shaders, and nothing runs."""

import contextlib
from types import SimpleNamespace
from unittest import mock

from opwright.runtime.backends import runtimes
from opwright.runtime.backends.protocol import WEBGPU_LIMITS, Adapter, Pipeline
from opwright.runtime.device import device


def profile(name, api, kind, shared, threads, bindings, features=(), matrix=None):
    limits = WEBGPU_LIMITS | {
        "max-buffer-size": 1 << 34,
        "max-storage-buffer-binding-size": 1 << 31,
        "max-compute-workgroup-storage-size": shared,
        "max-compute-invocations-per-workgroup": threads,
        "max-compute-workgroup-size-x": threads,
        "max-storage-buffers-per-shader-stage": bindings,
    }
    return Adapter("dawn", name, "", api, kind, frozenset(features), limits, None, matrix)


class Backend:
    """Keeps each shader, and reads zeros."""

    immediates = False

    def __init__(self, directives):
        self.directives, self.shaders = directives, {}
        self.submit = lambda _, claim: list(claim)
        self.create_buffer = self.create_bind_group = lambda *_: SimpleNamespace()
        self.write = self.wait = self.destroy_buffer = lambda *_: None

    def create_pipeline(self, label, source, writable, later=False):
        self.shaders[source] = label
        return Pipeline(None)

    def read(self, ranges):
        return bytearray(sum(size for _, _, size in ranges))


@contextlib.contextmanager
def opened(adapter, directives=""):
    with mock.patch.object(runtimes, "open_backend", return_value=Backend(directives)):
        pretended = device.Device(adapter)
    with mock.patch.object(device, "_device", pretended):
        yield pretended
