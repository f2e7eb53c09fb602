"""Lines that several workgroups share. A software adapter runs few at once, so there they must do each other's work."""

import numpy as np
import pytest
from support import among_nans, assert_close, normal

import opwright as ow
from opwright.generated import formulas, ops
from opwright.references import activation, loss, norm
from opwright.runtime.calls.variants import forcing
from opwright.runtime.device import current


def in_a_team(name, *arguments):
    with forcing(name, "split") as taken:
        results = getattr(ops, name)(*arguments)
        assert taken()
    return results


def drawn_sizes(*limits):
    return np.exp(np.random.default_rng(0).uniform(0, np.log(limits), (3000, len(limits)))).astype(int).tolist()


@pytest.mark.parametrize("shape", [(1, 130_001, 1), (2, 3001, 7), (1, 700, 259)])
def test_softmax_with_whole_pieces_masked(shape):
    values = normal(*shape) + 1000
    values[0, : shape[1] // 2] = -np.inf
    found = in_a_team("softmax_lines", among_nans(values, 1), 1, True, ow.float32)
    assert_close(found, activation.log_softmax(values.astype(float), 1))


@pytest.mark.parametrize(("width", "inner", "lanes"), [(129, 1, 32), (159, 1, 32), (161, 1, 32), (33, 3, 8)])
def test_the_head_of_an_odd_row_wraps_round_to_its_last_items(width, inner, lanes, monkeypatch):
    monkeypatch.setattr(formulas, "team_plan", lambda *_: (max(inner, 2), lanes, 2, 4, 0))
    values = normal(33, width, inner)
    found = in_a_team("softmax_lines", among_nans(values, 1), 1, True, ow.float32)
    assert_close(found, activation.log_softmax(values.astype(float), 1))


def test_a_team_with_more_notes_than_it_collects_at_once(monkeypatch):
    monkeypatch.setattr(formulas, "team_plan", lambda *_: (32, 2, 23, 4, 0))
    values = normal(1, 181, 40) + np.linspace(0, 9, 181, dtype=np.float32)[:, None]
    found = in_a_team("softmax_lines", ow.tensor(values), 1, True, ow.float32)
    assert_close(found, activation.log_softmax(values.astype(float), 1))


@pytest.mark.parametrize(("length", "inner", "cores", "overlap"), [(2100, 131, 16, 8), (2500, 40, 4, 0)])
def test_teams_of_tall_columns_store_every_element(length, inner, cores, overlap, monkeypatch):
    monkeypatch.setattr(current(), "cores", cores)
    values = normal(2, length, inner)
    plan = formulas.team_plan(length, inner, 2 * inner, 1, 1, False, True, cores, current().max_threads, False)
    assert (plan[0], plan[4]) == (32, overlap)
    found = in_a_team("softmax_lines", ow.tensor(values), 1, True, ow.float32)
    assert_close(found, activation.log_softmax(values.astype(float), 1))


@pytest.mark.parametrize("poison", [np.nan, np.inf, np.uint32(0xFFFFFFFF).view(np.float32)], ids=["nan", "inf", "ones"])
def test_one_bad_element_spoils_its_own_line_in_every_piece(poison):
    values = normal(2, 3001, 7)
    values[1, 2000, 3] = poison
    spoiled = np.isnan(in_a_team("softmax_lines", ow.tensor(values), 1, True, ow.float32).numpy())
    assert spoiled[1, :, 3].all()
    assert spoiled.sum() == 3001


@pytest.mark.parametrize(("width", "cores"), [(50_001, 132), (60_000, 4)], ids=["held", "read again"])
def test_layer_norm_of_pieces_with_different_means(width, cores, monkeypatch):
    monkeypatch.setattr(current(), "cores", cores)
    values = normal(3, width) + np.linspace(1000, 1020, width, dtype=np.float32)
    weight, bias = normal(2, width, seed=1)
    found = in_a_team("layer_norm", ow.tensor(values), (width,), ow.tensor(weight), ow.tensor(bias))
    assert_close(found, norm.layer_norm(values.astype(float), (width,), weight, bias, 1e-5), 1e-4)


def assert_batch_norm(found, values, *arguments):
    for actual, expected in zip(found, norm.batch_norm_rows(values.astype(float), *arguments), strict=True):
        assert_close(actual, expected)


TILED = [
    (150, 12, 1, 49),
    (900, 20, 1, 4),
    (90, 3, 1, 301),
    (40, 8, 1, 1025),
    (700, 3, 1, 3),
    (2, 70, 1, 9),
    (17, 4, 1, 2049),
]


@pytest.mark.parametrize("shape", [*TILED, (1100, 40, 1, 1), (90, 2, 1, 300)], ids=str)
def test_batch_norm_keeps_neighbouring_channels_apart(shape):
    channels = np.arange(shape[1], dtype=np.float32)
    values = normal(*shape) * (1 + channels[:, None, None]) + channels[:, None, None]
    values[:, 0] = 7.3  # a constant, whose mean must be exact
    arguments = among_nans(values, 0), 1e-9, None, ow.tensor(channels)
    found = ops.batch_norm_tiles(*arguments) if shape in TILED else in_a_team("batch_norm_rows", *arguments)
    assert_batch_norm(found, values, 1e-9, None, channels)


@pytest.mark.parametrize("shape", [(5, 3, 1, 129), (67, 2, 1, 191), (3, 5, 1, 6145), (2, 3, 1, 24_833)], ids=str)
def test_batch_norm_joins_the_planes_of_a_channel(shape):
    batch, channels, _, plane = shape
    weight = np.arange(1, channels + 1, dtype=np.float32)
    values = normal(*shape) + np.arange(batch * channels, dtype=np.float32).reshape(batch, channels, 1, 1)
    values += np.linspace(100, 105, plane, dtype=np.float32)
    found = ops.batch_norm_planes(among_nans(values, 1), 1e-5, ow.tensor(weight), ow.tensor(-weight))
    assert_batch_norm(found, values, 1e-5, weight, -weight)


@pytest.mark.parametrize("batch", [63, 77])
def test_batch_norm_reads_part_of_the_largest_tiles_again(batch, monkeypatch):
    monkeypatch.setattr(current(), "cores", 16)
    assert 4 * batch > 96 * max(formulas.tile_plan(batch, 4, 8195, 4, 16, 512)[3], 2)
    values = normal(batch, 4, 1, 8195) + np.arange(batch, dtype=np.float32)[:, None, None, None]
    found = ops.batch_norm_tiles(among_nans(values, 0), 1e-5, None, None)
    assert_batch_norm(found, values, 1e-5, None, None)


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("place", [0, -1])
@pytest.mark.parametrize(("batch", "plane"), [(150, 49), (17, 2049)])
def test_a_bad_element_at_a_planes_edge_spoils_one_channel_of_a_tile(batch, plane, poison, place):
    values = normal(batch, 12, 1, plane)
    values[10, 5, 0, place] = poison
    spoiled = np.isnan(ops.batch_norm_tiles(ow.tensor(values), 1e-5, None, None)[0].numpy())
    assert spoiled[:, 5].all()
    assert spoiled.sum() == batch * plane


@pytest.mark.parametrize(("batch", "plane"), [(150, 49), (17, 2049)])
def test_tiles_find_a_small_variance_around_a_large_mean(batch, plane):
    values = normal(batch, 12, 1, plane) + 10_000
    variances = ops.batch_norm_tiles(ow.tensor(values), 1e-5, None, None)[3]
    assert_close(variances, values.astype(float).var((0, 3), keepdims=True), 1e-3)


@pytest.mark.parametrize("software", [False, True])
@pytest.mark.parametrize(
    "shape", [(20, 6, 7, 7), (40, 3, 17, 17), (5, 3, 17, 17), (9, 4, 8, 8), (300, 5, 1, 1), (17, 3, 91, 91)], ids=str
)
def test_batch_norm_is_right_by_whichever_kernel_its_shape_picks(shape, software, monkeypatch):
    monkeypatch.setattr(current(), "software", software)
    values = normal(*shape).astype(float) + np.arange(shape[1])[:, None, None]
    found = ops.batch_norm(ow.tensor(values), None, None, training=True, eps=0)
    assert_close(found, (values - values.mean((0, 2, 3), keepdims=True)) / values.std((0, 2, 3), keepdims=True))


def test_batch_norm_of_one_channel_on_a_gpu_without_subgroups(monkeypatch):
    monkeypatch.setattr(current(), "software", False)
    monkeypatch.setattr(current(), "subgroups", False)
    values = normal(2000, 1, 3, 3).astype(float)
    found = ops.batch_norm(ow.tensor(values), None, None, training=True, eps=0)
    assert_close(found, (values - values.mean()) / values.std())


@pytest.mark.parametrize("max_threads", [256, 1024])
@pytest.mark.parametrize("cores", [1, 16, 132])
def test_a_plan_fits_the_adapter(cores, max_threads):
    for length, inner in drawn_sizes(2**21, 4096):
        plan = formulas.team_plan(length, inner, inner, 1, 1, False, True, cores, max_threads, False)
        columns, lanes, pieces, held, overlap = plan
        assert overlap < columns <= max_threads // lanes
        assert not overlap or lanes % overlap == 0
        assert 0 < pieces <= 20 * lanes
        assert not held or length <= 96 * lanes * pieces


@pytest.mark.parametrize(("holds", "weighted", "widest"), [(1, 0, 4096), (1, 0, 1), (1, 1, 1), (1, 2, 1), (2, 0, 1)])
@pytest.mark.parametrize("light", [False, True])
def test_a_team_that_fills_the_gpu_is_resident_all_at_once(light, widest, holds, weighted):
    planned = 0
    for length, inner, outer in drawn_sizes(2**26, widest, 100):
        line = length, inner, outer * inner, holds, weighted, light, 132
        assert not formulas.filling_plan(*line, 0, 1024)
        if plan := formulas.filling_plan(*line, 65536, 1024):
            columns, lanes, pieces, floats, overlap = plan
            assert 0 < pieces <= 132
            assert 0 < columns * lanes <= 512
            assert floats * holds <= 104
            assert not overlap or (lanes % overlap == 0 and length <= floats * lanes * pieces)
            planned += 1
    assert planned > 100


@pytest.mark.parametrize("max_threads", [256, 1024])
def test_a_tile_has_a_place_for_each_channel_that_its_team_touches(max_threads):
    for batch, channels, plane in drawn_sizes(2**17, 300, 2**13):
        vector = 1 if channels * plane % 4 else 4
        threads, wide, *_ = formulas.tile_plan(batch, channels, plane, vector, 132, max_threads)
        strip, width = wide * vector, channels * plane
        places, reach = formulas.strip_team(strip, channels, plane)
        assert max(wide, places) <= threads <= max_threads
        left = np.arange(0, width, strip)
        low, high = left // plane, (np.minimum(left + strip, width) - 1) // plane
        first, last = low * plane // strip, ((high + 1) * plane - 1) // strip
        assert (last - first < reach).all()
        assert (np.maximum(high[last] - low, high - low[first]) < places).all()


def test_smoothed_cross_entropy_of_a_long_row():
    values, labels = normal(1, 40_000), np.array([39_999])
    found, _ = in_a_team("cross_entropy_rows", ow.tensor(values), ow.tensor(labels), -100, 0.3)
    assert_close(found, loss.cross_entropy(values.astype(float), labels, -100, "none", 0.3))


@pytest.mark.parametrize(("shape", "reverse"), [((2, 30_001, 1), True), ((1, 2000, 130), False), ((1, 500, 300), True)])
def test_running_sums_of_integers_wrap_as_they_pass_from_piece_to_piece(shape, reverse):
    values = np.random.default_rng(0).integers(-(2**31), 2**31, size=shape, dtype=np.int32)
    order = np.s_[:, :: -1 if reverse else 1]
    found = in_a_team("scan", ow.tensor(values), shape[1], ow.int32, reverse)
    assert np.array_equal(found, values[order].cumsum(1, dtype=np.int32)[order])


def test_a_replay_starts_from_an_empty_board_and_gives_the_same_bits():
    def work(x):
        return in_a_team("softmax_lines", x, 1, True, ow.float32)

    step = ow.capture(work)
    for seed in range(3):
        x = ow.tensor(normal(2, 3001, 7, seed=seed))
        assert np.array_equal(step(x), work(x))
