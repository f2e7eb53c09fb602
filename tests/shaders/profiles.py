"""Adapters that are not here, and the shaders that the schema's samples would give them."""

import itertools

from pretended import opened, profile

import opwright as ow
from opwright.errors import OpwrightError
from opwright.gen.pipeline import built_in_schema
from opwright.plans import MatrixUnits
from opwright.runtime.backends import dawn
from opwright.runtime.calls.variants import forcing
from opwright.tuning import workloads
from opwright.verify import cases
from opwright.verify.subject import Subject

UNITS = ("subgroup", "matrix")
SIZED = (*UNITS, "subgroup-size-control")
PROFILES = [
    profile("Apple", "Metal", "IntegratedGPU", 32768, 1024, 10, UNITS, MatrixUnits(8, 8, 8, 32)),
    profile("AMD", "Vulkan", "DiscreteGPU", 65536, 1024, 16, SIZED, MatrixUnits(16, 16, 16, 64)),
    profile("Intel", "Vulkan", "DiscreteGPU", 49152, 1024, 16, SIZED, MatrixUnits(8, 16, 16, 16)),
    profile("NVIDIA H100", "Vulkan", "DiscreteGPU", 49152, 1024, 16, SIZED, MatrixUnits(16, 16, 16, 32)),
    profile("DirectX", "D3D12", "IntegratedGPU", 32768, 1024, 16),
    profile("WebGPU", "Vulkan", "IntegratedGPU", 16384, 256, 8),
]


def call(subject, spec, layout="dense", floats="float32"):
    """Forward, and backward if there is a gradient."""
    given, _ = cases.for_device(subject.op, cases.draw(subject.op, spec, 0, floats), layout)
    for name in subject.gradient_inputs(spec):
        for tensor in given[name] if isinstance(given[name], list) else [given[name]]:
            tensor.requires_grad_()
    if losses := [result.sum() for result in subject.call(given) if result is not None and result.requires_grad]:
        sum(losses[1:], losses[0]).backward()


def calls(subject, matrix):
    """Makes each call when it is asked to: every sample, in other layouts and dtypes, and by every candidate."""
    op, samples = subject.op, subject.op.entry["samples"]
    layouts = ["dense", "transposed"][: 1 + any(one.strided for one in op.inputs)]
    if op.autocast and not matrix:
        return
    for enabled in [True] if op.autocast else [False, True][: 1 + bool(matrix and op.composite)]:
        with ow.autocast(enabled):
            for spec in samples:
                yield spec, lambda spec=spec: call(subject, spec)
            yield samples[0], lambda: call(subject, samples[0], "scattered", "bfloat16")
    for (way, fact), spec, layout in itertools.product(subject.ways.items(), samples, layouts):
        for index in itertools.count():
            with ow.autocast(op.autocast or fact == "matrix"), forcing(op.name, way, index) as found:
                yield spec, lambda spec=spec, layout=layout: call(subject, spec, layout)
                if index + 1 >= found():
                    break


def shaders(adapter):
    """The device's facts, each shader with its kernel's name, and the calls that were refused."""
    refused = []
    enabled = dawn.native_features(adapter.features) - {"subgroup-size-control"} | adapter.features
    with opened(adapter, dawn.directives(enabled)) as pretended:
        for op in built_in_schema().ops:
            for spec, run in calls(Subject("opwright", op), adapter.matrix):
                try:
                    run()
                except OpwrightError as error:
                    # The public ops ask before they call one that is only for matrix units.
                    if not (op.autocast and "none of its kernels fits" in str(error)):
                        refused.append(f"{op.name}: {error}; in the sample {spec}")
        for workload in workloads.of_models(bool(adapter.matrix)):  # sizes that no sample has
            with ow.autocast(workload.autocast):
                workload.prepare()()
    return pretended.facts, pretended.backend.shaders, refused
