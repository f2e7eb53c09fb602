"""Every kernel's variants, as adapters that are not here would get them, through Tint. It needs no GPU."""

import functools
import re

import fxc
import pytest
from support import is_a_stated_limit

from opwright.errors import KernelError
from opwright.gen.pipeline import built_in_schema

pytestmark = pytest.mark.shaders
NAMES = ["Apple", "AMD", "Intel", "NVIDIA H100", "DirectX", "WebGPU"]


@functools.cache
def null_device():
    from opwright.runtime.backends import dawn

    (adapter,) = (one for one in dawn.all_adapters() if one.api == "Null")
    return adapter.handle.request_device_sync(required_features=dawn.native_features(["matrix"]) & adapter.features)


@functools.cache
def workgroup_bytes(source):
    """Raises KernelError if Tint refuses it. The null device tells the size only past its own 16 KiB."""
    import wgpudawn

    try:
        module = null_device().create_shader_module(code=re.sub(r"(?<=@workgroup_size\()\d{3,}", "256", source))
        if "var<workgroup>" in source and source.count("var<storage") <= 8:  # it has no more bindings than that
            null_device().create_compute_pipeline(layout="auto", compute={"module": module})
    except wgpudawn.GPUError as error:
        if size := re.search(r"workgroup storage \((\d+) bytes", error.message):
            return int(size[1])
        raise KernelError(error.message) from None
    return 0


def faults(source, adapter, facts):
    try:
        if (size := workgroup_bytes(source)) > facts.shared_bytes:
            yield f"it takes {size} bytes of workgroup memory"
    except KernelError as error:
        yield str(error)[:600]
    if (threads := int(re.search(r"@workgroup_size\((\d+)", source)[1])) > facts.max_threads:
        yield f"its workgroup has {threads} invocations"
    if not facts.subgroups and "subgroup" in re.sub(r"//.*", "", source):
        yield "it uses subgroups"
    if adapter.api == "D3D12":
        yield from fxc.faults(source)


@pytest.mark.parametrize("name", NAMES)
def test_every_shader_is_valid_and_fits(name):
    import profiles

    (adapter,) = (one for one in profiles.PROFILES if one.name == name)
    facts, shaders, refused = profiles.shaders(adapter)
    found = {f"{kernel}: {fault}" for source, kernel in shaders.items() for fault in faults(source, adapter, facts)}
    found |= {message[:300] for message in refused if not is_a_stated_limit(message)}
    assert not found, "\n".join(sorted(found))
    if name == "NVIDIA H100":  # which lacks nothing
        assert {kernel.name for kernel in built_in_schema().kernels} == set(shaders.values())


@pytest.mark.parametrize(
    ("source", "fault"),
    [
        ("alias Terms = vec4<T>; alias T = i32; fn entry_point() { let a = Terms() + vec4<T>(); }", "both zeros"),
        ("fn f(i: u32) { if (i > 0u) { return; } } fn entry_point() { f(1u); workgroupBarrier(); }", "early return"),
        ("fn f() -> u32 { return 1u; } fn entry_point() { f(); workgroupBarrier(); if (true) { return; } }", None),
    ],
)
def test_what_fxc_refuses_is_found(source, fault):
    assert [fault in found for found in fxc.faults(source)] == [True] * bool(fault)


def test_tint_refuses_what_naga_takes_and_measures_workgroup_memory():
    shader = "var<workgroup> a: array<u32, 5000>; @compute @workgroup_size(1) fn main() { a[0] = %s; }"
    assert workgroup_bytes(shader % "1u") == 20000
    with pytest.raises(KernelError, match="requires parenthesis"):
        workgroup_bytes(shader % "a[1] >> 1u << 2u")
