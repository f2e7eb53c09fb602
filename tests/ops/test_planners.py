"""Properties of every candidate that the planners offer, on several kinds of device. No kernel runs."""

import math

import numpy as np
import pytest

from opwright.plans import (
    DeviceFacts,
    attention,
    codebooks,
    convolution,
    elements,
    fold,
    gemm,
    pooling,
    recurrences,
    rows,
    sequences,
    sorting,
    state_space,
)

DEVICES = {
    "large": DeviceFacts(False, True, cores=132, shared_bytes=49152, max_threads=1024, max_bindings=16),
    "no subgroups": DeviceFacts(False, False, cores=24, shared_bytes=32768, max_threads=1024, max_bindings=16),
    "small": DeviceFacts(False, False, cores=4, shared_bytes=32768, max_threads=256, max_bindings=8),
    "software": DeviceFacts(True, True, cores=2, shared_bytes=32768, max_threads=1024, max_bindings=32),
}


@pytest.fixture(params=DEVICES)
def device(request):
    return DEVICES[request.param]


def sizes(*limits, count=300):
    """Spread evenly over their orders of magnitude. Half are multiples of four."""
    rng = np.random.default_rng(0)
    drawn = np.exp(rng.uniform(0, np.log(limits), (count, len(limits)))).astype(int)
    return np.where(rng.random(drawn.shape) < 0.5, drawn, -(-drawn // 4) * 4).tolist()


def vector(extent):
    return 1 if extent % 4 else 4


def runnable(candidates, device):
    assert candidates
    for plan in candidates:
        assert 0 < getattr(plan, "threads", 1) <= device.max_threads
        assert device.subgroups or not getattr(plan, "subgroups", False)
    return candidates


def test_products_cover_their_result_and_all_of_k(device):
    for m, n, k, batches in sizes(10_000, 10_000, 1 << 22, 64, count=60):
        found = runnable(gemm.plan(m, n, k, batches, True, device), device)
        for planner in (convolution.pixels, convolution.taps):
            found = found + runnable(planner(m, n, k, batches, device), device)
        for plan in found:
            assert (plan.splits - 1) * plan.chunk < k <= plan.splits * plan.chunk
            if isinstance(plan, gemm.Tiled):
                assert plan.tiles * plan.bm * plan.bn >= batches * m * n
                assert plan.chunk % (16 * plan.teams) == 0


def test_a_rows_lanes_hold_all_of_it_or_loop(device):
    for width, inner, holds in sizes(1 << 22, 300, 3):
        v = vector(width) if inner == 1 else 1
        found = runnable(rows.along_dim(width, inner, v, holds, device), device)
        for plan in found + runnable(rows.unstaged(width, inner, v, 0, device), device):
            assert plan.threads % plan.lanes == plan.lanes & (plan.lanes - 1) == 0
            assert plan.height > 0
            assert not plan.subgroups or plan.threads == plan.lanes
            if plan.items:  # only the last may be past the end
                assert (plan.items - 1) * plan.lanes * v < width <= plan.items * plan.lanes * v
            else:
                assert not plan.staged
                assert plan.across or width / (plan.lanes * v * plan.unroll) < 65535 / 3


def test_a_line_that_takes_one_launch_on_a_large_gpu_is_read_once():
    device = DEVICES["large"]
    for width, inner, holds in sizes(100_000, 300, 2):
        if rows.in_one_launch(1, width, inner, device, holds):
            assert rows.along_dim(width, inner, 1, holds, device)[0].items


def test_a_fold_has_invocations_for_every_output_and_ends_with_one_for_each_line(device):
    for shape in map(tuple, sizes(300, 1 << 20, 300)):
        stages, _ = fold.stages(shape, (1,))
        assert stages[-1].shape[1] <= stages[-1].chunk
        for (outer, length, inner), chunk, *_ in stages:
            aligned = (length if inner == 1 else inner) % 4 == 0
            for plan in runnable(fold.plan((outer, length, inner), chunk, aligned, True, False, False, device), device):
                assert plan.threads % (plan.columns * plan.lanes) == 0
                assert plan.invocations // plan.lanes * plan.w >= outer * math.ceil(length / chunk) * inner
                assert not plan.items or plan.items * plan.lanes * plan.v >= min(chunk, length) * plan.w


def test_selections_and_scatters_hold_their_lines(device):
    for length, keep, targets in sizes(8192, 64, 8192):
        v = vector(length)
        if size := min(sorting.block_of(length, keep, device), length):
            for plan in runnable(sorting.best(size, keep, v, device), device):
                assert plan.kept >= keep
                assert isinstance(plan, sorting.Serial) or plan.items * plan.threads * v >= size
        (plan,) = runnable(sorting.scatter(length, targets, v, device), device)
        assert plan.items * plan.threads * v >= length
        assert plan.windows * plan.targets >= targets


def test_paged_attention_covers_every_key(device):
    for queries, keys, depth in sizes(10_000, 1 << 20, 512):
        for plan in runnable(sequences.paged(queries, keys, depth, vector(depth), device), device):
            assert plan.splits * plan.chunk >= keys
            assert plan.threads % plan.parts == 0


def test_a_scans_tiles_hold_all_of_a_state(device):
    for keys, values in sizes(64, 64):
        for plan in runnable(state_space.plan(4 * keys, 4 * values, device), device):
            assert plan.quads * plan.lanes >= keys
            assert plan.invocations >= values * plan.lanes
            assert plan.staged <= plan.lanes


def test_attention_has_a_plan_for_every_head_size(device):
    for tokens, depth in sizes(1 << 20, 512):
        runnable(attention.plan(tokens, depth, device), device)


def test_elements_and_pixels_all_have_an_invocation(device):
    for planes, height, width, taps in sizes(300, 300, 300, 9):
        count, v = planes * height * width, vector(width)
        for plan in runnable(elements.flat(count, v, device), device):
            assert plan.invocations * plan.items * v >= count
        for plan in runnable(pooling.resample((planes, height, width), 9, taps, taps, v, device), device):
            each = plan.v * plan.depth if isinstance(plan, pooling.Sliding) else 1
            assert plan.invocations * plan.together * each >= count


def test_a_step_of_a_recurrence_has_an_invocation_for_each_unit_and_work_for_each_team(device):
    for batch, width, gates in sizes(5000, 5000, 4, count=40):
        serial, *tiled = runnable(recurrences.step(batch, width, width, gates, device), device).again(
            software=True, slack=math.inf
        )
        units = 4 if gates == 1 else 1
        assert serial.groups * serial.threads * serial.rows * units >= batch * width
        assert tiled
        for plan in tiled:
            assert batch * width / plan.groups <= plan.rows * plan.across * units <= plan.threads
            assert plan.teams % 8 == plan.depth // 4 % plan.teams == plan.threads % (plan.depth // 4) == 0


def test_each_part_of_a_codebook_has_a_code(device):
    for count, codes, width in sizes(1 << 20, 1 << 16, 1024):
        (plan,) = codebooks.nearest(count, codes, width, device)
        assert 0 < plan.parts <= codes
        assert math.ceil(codes / plan.parts / 4) * (width + 1) < 65535
