import dataclasses
import gc
import sys

import pytest
from support import ROOT, opwright, python, run

import opwright as ow
from opwright import ops
from opwright.runtime.backends import adapters
from opwright.runtime.device import current, pool, program
from opwright.runtime.observe import observing


def adapter(name, api, kind):
    return dataclasses.replace(current().adapter, name=name, api=api, kind=kind, driver="")


def test_the_fastest_adapter_is_the_default_and_a_name_overrides_it():
    found = [
        adapter("llvmpipe", "Vulkan", "CPU"),
        adapter("Big", "OpenGL", "Unknown"),
        adapter("Small", "Vulkan", "IntegratedGPU"),
        adapter("Big", "D3D12", "DiscreteGPU"),
        adapter("Big", "Vulkan", "DiscreteGPU"),
    ]
    assert [adapters.choose(found, wanted) for wanted in ("", "opengl", "small")] == [found[4], found[1], found[2]]
    assert adapters.choose(found[:2]) == found[1]
    with pytest.raises(RuntimeError, match=r"matches no adapter\. Found: llvmpipe"):
        adapters.choose(found, "absent")
    with pytest.raises(RuntimeError, match="no GPU adapter found: "):
        adapters.choose([])


@pytest.mark.parametrize(
    ("name", "cores"),
    [("NVIDIA A100-SXM4-80GB", 108), ("NVIDIA H100 PCIe", 114), ("NVIDIA RTX A1000", 48), ("NVIDIA A100 MIG 1g", 48)],
)
def test_a_card_is_known_only_by_its_whole_name(name, cores):
    assert adapters.estimate_cores(adapter(name, "Vulkan", "DiscreteGPU")) == cores


def test_a_software_adapter_is_announced_once():
    done = run(
        sys.executable, "-c", "from opwright import ops; print((ops.ones(2) + 1).sum().item())", OPWRIGHT_ADAPTER=""
    )
    assert done.stdout == "4.0\n"
    assert done.stderr.count("software adapter") == current().facts.software


def test_info_lists_adapters_and_a_bad_choice_is_a_short_error():
    assert f"* {current().adapter.description}" in opwright("info").stdout
    done = opwright("info", OPWRIGHT_ADAPTER="no such card")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)


def test_ops_are_right_without_push_constants_or_subgroups():
    settings = {"OPWRIGHT_DISABLE": "immediates,subgroup"}
    assert (
        python("from opwright.runtime.device import current; print(current().backend.immediates)", **settings)
        == "False\n"
    )
    chosen = "add-values or softmax-values or embedding-gradients or rope-values or replay_follows or each_launch"
    done = run(
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "no:cacheprovider",
        "-k",
        chosen,
        "tests/ops",
        "tests/runtime",
        cwd=ROOT,
        **settings,
    )
    assert done.returncode == 0, done.stdout


def test_calling_an_op_imports_neither_the_generator_nor_a_peer():
    loaded = python("import sys; from opwright import ops; ops.ones(2).sum().item(); print(*sys.modules)").split()
    assert not {"opwright.gen", "opwright.references", "jsonschema", "torch", "rich"} & set(loaded)


def test_only_the_backend_imports_wgpu():
    sources = [*ROOT.glob("src/**/*.py"), *ROOT.glob("tool/**/*.py")]
    importers = [
        path.name for path in sources if " wgpu" in "".join(x for x in path.open(encoding="utf-8") if "import " in x)
    ]
    assert sorted(importers) == ["dawn.py", "wgpu_native.py"]


def test_a_loop_reuses_its_buffers_pipelines_and_bind_groups(monkeypatch):
    def work():
        return ops.silu(ops.ones(300, 7) * 2).sum().item()

    expected = work()
    for creator in ("create_buffer", "create_pipeline", "create_bind_group"):
        monkeypatch.setattr(current().backend, creator, None)
    assert [work(), work()] == [expected] * 2


@pytest.mark.parametrize(
    ("limit", "creator"), [("_MAX_BIND_GROUPS", "create_bind_group"), ("_MAX_PROGRAMS", "create_pipeline")]
)
def test_a_full_cache_drops_only_its_oldest_entry(monkeypatch, limit, creator):
    device, made, x = current(), [], ops.ones(4)
    create = getattr(device.backend, creator)
    monkeypatch.setattr(device.backend, creator, lambda *arguments: made.append(None) or create(*arguments))
    monkeypatch.setattr(program, "_MAX_BIND_GROUPS", 1)  # or its hits would hide the programs' cache
    monkeypatch.setattr(program, limit, 3)
    monkeypatch.setattr(device, "programs", program.Programs(device.adapter, device.backend, device.stream))

    def misses(*chosen):
        made.clear()
        for op in chosen:
            op(x, 2)
        return len(made)

    assert misses(ops.add_, ops.mul_, ops.div_, ops.copy_) == 4
    assert misses(ops.mul_, ops.div_, ops.copy_) == 0
    assert misses(ops.add_) == 1
    assert x.tolist() == [4] * 4


def test_launches_are_submitted_in_batches_before_anything_is_read(monkeypatch):
    x, stream, sizes = ops.zeros(1).add_(0), current().stream, []
    ow.synchronize()
    submit = stream.submit
    monkeypatch.setattr(stream, "submit", lambda batch, claim: (sizes.append(len(batch)), submit(batch, claim)))
    for _ in range(3700):
        x.add_(1)
    assert sizes == [16, 32, 64, *range(128, 256, 8), 256, 256]
    assert x.item() == 3700


def test_memory_is_counted_and_can_be_given_back():
    gc.collect()
    ow.empty_cache()
    ow.reset_peak_memory()
    before = ow.memory_stats()
    ops.zeros(1 << 20)
    after = ow.memory_stats()
    assert (after.allocated, after.peak, after.reserved) == (before.allocated, *[before.allocated + (4 << 20)] * 2)
    ow.empty_cache()
    assert ow.memory_stats().reserved == before.allocated


@pytest.fixture
def own_pool(monkeypatch):
    """An empty pool, which treats small tensors as the usual one treats large ones."""
    monkeypatch.setattr(pool, "_LEAST_SPARE", 0)
    monkeypatch.setattr(current(), "pool", pool.Pool(current().backend, 1 << 27, 1 << 27, current()._forget_blocks))
    return current().pool


@pytest.mark.both_runtimes
@pytest.mark.parametrize("wrap", [lambda step: step, ow.capture], ids=["eager", "captured"])
def test_rows_of_mixed_length_settle_on_the_memory_of_the_longest(wrap, own_pool, monkeypatch):
    @wrap
    def step(x):
        kept = [x + number for number in range(12)]
        return sum(kept[1:], kept[0])[-1].clone()

    def run(lengths):
        for length in lengths:
            assert step(ops.ones(length * 3000)).item() == 78
            assert own_pool.reserved < 1.3 * own_pool.peak

    lengths = [3, 5, 1, 6, 8, 2, 7, 4]
    run(2 * lengths)
    monkeypatch.setattr(current().backend, "destroy_buffer", None)
    run(lengths)


def test_a_replays_result_does_not_keep_the_block_of_a_larger_temporary(own_pool):
    step, x = ow.capture(lambda x: (x.expand(6, -1) + 1)[0].clone() + 1), ops.ones(4096)
    results = [step(x) for _ in range(3)]
    own_pool.recall()
    ow.empty_cache()
    assert (own_pool.reserved, results[-1][0].item()) == (4 * 4 * 4096, 3)


def test_tensors_that_stay_do_not_take_the_blocks_of_larger_temporaries(own_pool):
    for _ in range(2):  # as with a second model, whose sizes have come and gone before
        kept = [ops.ones(size * 4096)[::4].clone() for _ in range(20) for size in (5, 6, 7, 8)]
        ow.empty_cache()
        assert own_pool.reserved < 1.05 * sum(4 * tensor.numel() for tensor in kept)
        del kept
        ow.empty_cache()
        ow.reset_peak_memory()


def test_a_buffer_that_was_caught_in_a_cycle_serves_again():
    cycle = [ops.ones(12_345)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert ow.tensor([2.0] * 12_345).sum().item() == 24_690


def test_an_observer_sees_each_op_with_its_arguments_and_result():
    seen = []
    with observing(lambda name, arguments, result: seen.append((name, arguments.get("size"), result.shape))):
        ops.zeros(2, 3)
    assert seen == [("full", (2, 3), (2, 3)), ("zeros", 2, (2, 3))]
