"""`opwright tune`, what it stores, and `opwright info --check`."""

import dataclasses
import json
import math

import pretended
import pytest
from support import opwright

from opwright import ops
from opwright.cli import check
from opwright.plans import gemm, rows
from opwright.runtime.calls.variants import pick
from opwright.runtime.device import current, tuning
from opwright.runtime.observe import timing
from opwright.training.trainer import Trainer
from opwright.tuning import search, workloads

CARD = pretended.profile("Card", "Vulkan", "DiscreteGPU", 49152, 1024, 16, ["subgroup"])
SOFTMAX = ("softmax", "--case", '{"input": [4, 600], "dim": 1}')


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWRIGHT_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    device, before = current(), current().tuning
    monkeypatch.setattr(device, "tuning_file", tmp_path / "cache" / "own.json")
    yield
    device.use(before)
    device.programs.progress.quiet = False


def on_132_cores(launched, _=None):
    """A GPU whose workgroups run in waves, and take as long as their share of the arithmetic."""
    shares = [(one.values[0], (one.work.flops + 16 * one.work.bytes) / one.values[0]) for one in launched]
    return sum(2e-6 + math.ceil(groups / 132) * share / 3e11 for groups, share in shares)


def products():
    pairs = [(576, 960), (576, 576), (1536, 576), (700, 1100)]
    return timing.launches(lambda: [ops.zeros(n, 4000) @ ops.zeros(4000, m) for n, m in pairs])


def test_a_wrongly_guessed_card_is_nearly_as_fast_as_a_known_one_in_later_processes(command, monkeypatch):
    monkeypatch.setattr(timing, "seconds", on_132_cores)
    monkeypatch.setattr(workloads, "_MODELS", workloads._MODELS[:1])  # none of whose sizes are measured below
    speeds = {}
    for cores, tunes in [("132", False), ("16", True), ("16", False)]:
        monkeypatch.setenv("OPWRIGHT_CORES", cores)
        with pretended.opened(CARD):
            speeds[cores, tunes] = 1 / on_132_cores([one for one in products() if "gemm" in one.work.kernel.name])
            assert not tunes or command("tune")[0] == 0
    assert speeds["16", True] < 0.9 * speeds["132", False]
    assert speeds["16", False] > 0.95 * speeds["132", False]


def test_a_choice_serves_its_bucket_with_a_candidate_that_is_right_for_each_size():
    with pretended.opened(CARD) as device:
        offer = gemm.plan(4096, 4096, 4096, 1, True, device.facts)
        (slow,) = (one for one in offer.again(slack=tuning.WIDE) if getattr(one, "bm", 0) == 48)
        assert slow not in offer
        device.use(
            dataclasses.replace(device.tuning, choices={tuning.bucket("gemm", offer): tuning.Choice.of(slow, 48)})
        )
        near, far = (pick("gemm", gemm.plan(m, 4000, 4100, 1, True, device.facts)) for m in (4200, 6000))
    assert (near.bm, near.k, near.tiles) == (48, 4100, 88 * 63)
    assert far.bm == 128


def test_the_fastest_candidate_that_is_right_is_stored_and_then_used(command, monkeypatch):
    def kind():
        return type(pick("softmax_lines", rows.along_dim(600, 1, 4, holds=1, device=current().facts)))

    def seconds(launched, _):
        return 1 if timed.append(launched) or len(timed) > 1 else 2  # the guess comes first

    timed, guess = [], kind()
    monkeypatch.setattr(timing, "seconds", seconds)
    status, output = command("tune", *SOFTMAX)
    assert (status, "1 buckets of sizes" in output) == (0, True)
    assert kind() is not guess
    assert tuning.load(current().tuning_file, current().adapter) == current().tuning
    assert ops.softmax(ops.ones(4, 600), 1).numpy() == pytest.approx(1 / 600)
    assert command("tune", "--reset")[0] == 0
    assert not current().tuning_file.exists()


def test_a_candidate_that_writes_nothing_is_reported_and_never_chosen(command, monkeypatch):
    stream, submit = current().stream, current().stream.submit

    def skipping(commands, claim):
        """As Metal skips a workgroup that is too large."""
        submit([one for one in commands if one[0].key[0].name != "softmax" or one[0].key[1] == first[0]], claim)

    first = [timing.launches(lambda: ops.softmax(ops.ones(4, 600), 1))[-1].command[0].key[1]]
    monkeypatch.setattr(stream, "submit", skipping)
    status, output = command("tune", *SOFTMAX)
    assert (status, output.count("disagree") > 0) == (1, True)
    assert not [key for key in current().tuning.choices if key.startswith("softmax_lines")]


def test_a_packs_planner_is_tuned(pack):
    (pack.root / "demo_pack/plans").mkdir()
    (pack.root / "demo_pack/plans/__init__.py").touch()
    (pack.root / "demo_pack/plans/own.py").write_text(
        "from dataclasses import dataclass\nfrom opwright.plans import Candidate, planner\n"
        "@dataclass(frozen=True)\nclass Way(Candidate):\n    number: int\n"
        "@planner\ndef plan(count: int, device) -> list[Way]:\n    return [Way(1), Way(2)]\n"
    )
    pack.op["plan"] = "own.plan(numel(x))"
    pack.op["launches"][0]["threads"] = "numel(x) * plan.number"
    pack.save()
    assert opwright("codegen", cwd=pack.root).returncode == 0
    done = opwright("tune", "swish", "--case", '{"x": [64]}', cwd=pack.root)
    assert "In all: 2 candidates" in done.stdout, done.stdout + done.stderr


def test_tuning_stops_in_time_and_skips_what_would_trip_a_watchdog(monkeypatch):
    monkeypatch.setattr(timing, "seconds", lambda *_: 1.0)
    small, large, *_ = workloads.of_models(False)
    with pretended.opened(CARD) as device:
        assert search.Search(device.tuning, -1).run(small) == []
        slow = search.Search(device.tuning, math.inf)
        assert (len(slow.run(small)), slow.run(large)) == (3, None)


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda saved: json.dumps(saved)[:40], "not valid JSON"),
        (lambda saved: json.dumps(saved | {"opwright": "0.0.1"}), "another version"),
        (lambda saved: json.dumps(saved | {"format": 2}), "its format is 2"),
        (lambda saved: json.dumps(saved | {"adapter": "Other"}), "another adapter"),
        (lambda saved: json.dumps(saved | {"cores": 0}), "0 is not a count of cores"),
        (lambda saved: json.dumps(saved | {"choices": {"gemm": 3}}), "damaged"),
        (json.dumps, None),
    ],
)
def test_a_stale_or_damaged_file_is_ignored_with_a_note(caplog, change, note):
    with pretended.opened(CARD) as device:
        tuning.save(dataclasses.replace(device.tuning, cores=7), device.tuning_file, "")
    device.tuning_file.write_text(change(json.loads(device.tuning_file.read_text())))
    with pretended.opened(CARD) as device:
        assert device.facts.cores == (48 if note else 7)
    assert [note in message for message in caplog.messages] == [True] * bool(note)


def test_another_driver_is_untuned_with_a_note(caplog):
    with pretended.opened(CARD) as device:
        tuning.save(dataclasses.replace(device.tuning, cores=7), device.tuning_file, "")
    with pretended.opened(dataclasses.replace(CARD, driver="newer")) as device:
        assert device.tuning == device.untuned
    assert "another driver" in caplog.text


def test_a_resumed_run_plans_as_it_began_whatever_was_tuned_since(command, tmp_path, monkeypatch):
    device, seen, step = current(), [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda self: (seen.append(current().tuning), step(self)))
    began = dataclasses.replace(device.untuned, cores=7, choices={"gemm": tuning.Choice("Tiled", 8, {"bm": 64.0})})
    later = dataclasses.replace(device.untuned, cores=9)
    (tmp_path / "text.txt").write_text("Some text. " * 9)
    options = ("train", "--data", "text.txt", "--batch-size", 1, "--seq-len", 4, "--out", "run", "--steps")
    for choices, more in [(began, [1]), (later, [2, "--resume"])]:
        device.use(choices)
        assert command(*options, *more)[0] == 0
    assert (seen, device.tuning) == ([began, began], later)


def test_the_report_has_checks_timings_and_any_failure(command, monkeypatch):
    monkeypatch.setattr(check, "_OPS", ("add",))
    status, output = command("info", "--check")
    assert (status, " 0 failed" in output, "TFLOP/s" in output) == (0, True, True)
    monkeypatch.setattr(ops, "softmax", lambda x, _: x)
    monkeypatch.setattr(check, "_timings", list)
    status, output = command("info", "--check", "--seconds", 1e-9)
    assert (status, "FAILED softmax" in output, "time ran out" in output) == (1, True, True)
