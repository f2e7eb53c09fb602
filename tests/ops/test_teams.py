"""Lines that several workgroups share. A software adapter runs few at once, so there they must do each other's work."""

import numpy as np
import pytest
from support import among_nans, assert_close, normal

import opwright as ow
from opwright.generated import formulas, ops
from opwright.references import activation, loss, norm
from opwright.runtime.device import current
from opwright.runtime.observe import forcing


def in_a_team(name, *arguments):
    with forcing(name, "split") as taken:
        results = getattr(ops, name)(*arguments)
        assert taken()
    return results


@pytest.mark.parametrize("shape", [(1, 130_001, 1), (2, 3001, 7), (1, 700, 259)])
def test_softmax_with_whole_pieces_masked(shape):
    values = normal(*shape) + 1000
    values[0, : shape[1] // 2] = -np.inf
    found = in_a_team("softmax_lines", among_nans(values, 1), 1, True, ow.float32)
    assert_close(found, activation.log_softmax(values.astype(float), 1))


def test_overlapping_teams_store_every_element(monkeypatch):
    monkeypatch.setattr(current(), "cores", 16)
    values = normal(2, 2100, 131)
    assert formulas.team_plan(2100, 131, 1, 262, 1, 1, False, 16, current().max_threads, False)[4] > 0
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


@pytest.mark.parametrize("shape", [(150, 12, 1, 49), (900, 20, 1, 4), (1100, 40, 1, 1), (90, 2, 1, 301)])
def test_batch_norm_keeps_neighbouring_channels_apart(shape):
    channels = np.arange(shape[1], dtype=np.float32)
    values = normal(*shape) * (1 + channels[:, None, None]) + channels[:, None, None]
    values[:, 0] = 7.3  # a constant, whose mean must be exact
    found = in_a_team("batch_norm_rows", among_nans(values, 0), 1e-9, None, ow.tensor(channels))
    for actual, expected in zip(found, norm.batch_norm_rows(values.astype(float), 1e-9, None, channels), strict=True):
        assert_close(actual, expected)


def test_batch_norm_of_one_channel_on_a_gpu_without_subgroups(monkeypatch):
    monkeypatch.setattr(current(), "software", False)
    monkeypatch.setattr(current(), "subgroups", False)
    values = normal(2000, 1, 3, 3).astype(float)
    found = ops.batch_norm(ow.tensor(values), None, None, training=True, eps=0)
    assert_close(found, (values - values.mean()) / values.std())


@pytest.mark.parametrize("max_threads", [256, 1024])
@pytest.mark.parametrize("cores", [1, 16, 132])
def test_a_plan_fits_the_adapter(cores, max_threads):
    sizes = np.exp(np.random.default_rng(0).uniform(0, np.log([2**21, 4096, 256]), (3000, 3))).astype(int).tolist()
    for number, (length, inner, plane) in enumerate(sizes):
        run = formulas.channel_run(inner, plane) if number % 2 else 1
        plan = formulas.team_plan(length * run, inner, run, inner, 1, 1, False, cores, max_threads, False)
        columns, lanes, pieces, held, overlap = plan
        assert overlap < columns <= max_threads // lanes
        assert 0 < pieces <= 20 * lanes
        assert not held or length * run <= 96 * lanes * pieces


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
