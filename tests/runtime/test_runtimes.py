"""The choice between wgpu and Dawn, and autocast where there are no matrix units."""

import dataclasses

import pytest
from support import normal, opwright

import opwright as ow
from opwright.errors import DeviceError
from opwright.plans import MatrixUnits
from opwright.runtime.backends import runtimes
from opwright.runtime.device import current
from opwright.training import precision


def card(runtime, name="Big", kind="DiscreteGPU", units=True, features=()):
    matrix = MatrixUnits(16, 16, 16, 32) if units and runtime == "dawn" else None
    fields = {"runtime": runtime, "name": name, "kind": kind, "matrix": matrix, "features": frozenset(features)}
    return dataclasses.replace(current().adapter, **fields)


@pytest.fixture
def choose(monkeypatch):
    monkeypatch.delenv("OPWRIGHT_BACKEND", raising=False)
    monkeypatch.setattr(runtimes, "dawn_is_installed", lambda: True)

    def among(*cards, opener=lambda adapter: adapter.runtime):
        monkeypatch.setattr(runtimes, "list_adapters", lambda name: [x for x in cards if x.runtime == name])
        return runtimes.open_best(opener)

    return among


def test_dawn_is_chosen_where_it_gives_the_best_gpu_matrix_units(choose, monkeypatch):
    assert choose(card("wgpu"), card("dawn")) == "dawn"
    assert choose(card("wgpu"), card("dawn", units=False)) == "wgpu"
    assert choose(card("wgpu"), card("dawn", "Small", "IntegratedGPU")) == "wgpu"
    assert choose(card("wgpu", kind="CPU"), card("dawn", kind="CPU")) == "wgpu"
    monkeypatch.setenv("OPWRIGHT_BACKEND", "wgpu")
    assert choose(card("wgpu"), card("dawn")) == "wgpu"
    monkeypatch.setenv("OPWRIGHT_BACKEND", "cuda")
    with pytest.raises(DeviceError, match="must be wgpu or dawn"):
        choose()


def test_wgpu_serves_if_dawn_cannot_open_the_card(choose, caplog):
    def opener(adapter):
        if adapter.runtime == "dawn":
            raise DeviceError("it refused")
        return adapter.runtime

    assert choose(card("wgpu"), card("dawn"), opener=opener) == "wgpu"
    assert caplog.text.count("since it refused") == 1


def test_a_broken_dawn_is_reported_once_and_is_an_error_only_if_it_was_asked_for(tmp_path):
    (tmp_path / "wgpudawn.py").write_text("raise OSError('libdawn is damaged')")
    done = opwright("info", PYTHONPATH=str(tmp_path), OPWRIGHT_BACKEND="")
    assert (done.returncode, done.stderr.count("libdawn is damaged")) == (0, 1)
    assert "dawn: dawn cannot be loaded" in done.stdout
    assert opwright("info", PYTHONPATH=str(tmp_path), OPWRIGHT_BACKEND="dawn").returncode == 2


def test_the_commands_say_what_would_reach_a_cards_units(monkeypatch):
    monkeypatch.setattr(runtimes, "dawn_is_installed", lambda: False)
    assert "dawn" not in precision.describe("float32")
    monkeypatch.setattr(current(), "adapter", card("wgpu", features=["cooperative-matrix"]))
    assert "pip install '.[dawn]'" in precision.describe("float32")


def test_without_units_autocast_is_float32(monkeypatch):
    monkeypatch.setattr(current(), "autocast_facts", current().facts)
    x = ow.tensor(normal(40, 40))
    assert ow.autocast()(lambda: x @ x)().tolist() == (x @ x).tolist()
    assert "in place of mixed" in precision.describe("mixed")
    with pytest.raises(TypeError, match="True or False"):
        ow.autocast(enabled="yes")


@pytest.mark.units
def test_the_largest_shape_with_float32_sums_and_a_known_subgroup_is_taken():
    from opwright.runtime.backends.dawn import matrix_units

    def offer(m, n, k, result="f32", sizes=(32, 32)):
        names = ("component_type", "result_component_type", "m", "n", "k", "min_subgroup_size", "max_subgroup_size")
        return dict(zip(names, ("f16", result, m, n, k, *sizes), strict=True))

    assert matrix_units([offer(16, 8, 8), offer(16, 16, 16, "f16"), offer(16, 8, 16)], False) == MatrixUnits(
        16, 8, 16, 32
    )
    assert matrix_units([offer(8, 16, 16, sizes=(8, 16))], False) is None
    assert matrix_units([offer(8, 16, 16, sizes=(8, 16))], True) == MatrixUnits(8, 16, 16, 16)
