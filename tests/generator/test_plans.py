"""Planners in a pack: what codegen checks of them, and what verify forces."""

import sys

import pytest
from support import opwright, run

from opwright.plans import DeviceFacts, rows

PLANNER = """\
from dataclasses import dataclass

from opwright.plans import Candidate, DeviceFacts, planner


@dataclass(frozen=True)
class Sized(Candidate):
    count: int


@dataclass(frozen=True)
class Exact(Sized):
    pass


@dataclass(frozen=True)
class RoundedUp(Sized):
    spare: int


@dataclass(frozen=True)
class Doubled(Sized):
    variant = "rounded_up"

    @property
    def spare(self) -> int:
        return self.count


Padded = RoundedUp | Doubled


@planner
def plan(count: int, device: DeviceFacts) -> list[Exact | Padded]:
    return [Exact(count), RoundedUp(count, 1), RoundedUp(count, 300), Doubled(count)]
"""


@pytest.fixture
def planned(pack):
    (pack.root / "demo_pack/plans").mkdir()
    (pack.root / "demo_pack/plans/__init__.py").touch()
    pack.planner = PLANNER
    pack.op["plan"] = "sizes.plan(numel(x))"
    pack.op["variants"] = [
        {"name": "rounded_up", "let": {"threads": "plan.count + plan.spare"}},
        {"name": "exact", "let": {"threads": "plan.count"}},
    ]
    pack.op["launches"] = [{"kernel": "swish", "threads": "threads"}]
    return pack


def generate(pack, command):
    (pack.root / "demo_pack/plans/sizes.py").write_text(pack.planner)
    pack.save()
    return command("codegen")


def rewrite(old, new):
    return lambda pack: setattr(pack, "planner", pack.planner.replace(old, new))


def test_a_planned_op_passes_verify_and_ruff(planned, command):
    planned.op["gradients"]["x"] = "grad_y * swish_slope(x, k if plan.count else 0.0)"
    planned.schema["ops"][1] |= {"plan": "sizes.plan(count=numel(x))", "let": {"gain": "k * (plan.count > 0)"}}
    planned.schema["ops"][1]["launches"][0]["push"] = {"k": "gain"}
    assert generate(planned, command)[0] == 0
    done = opwright("verify", "--random", 0)
    assert done.returncode == 0, done.stdout + done.stderr
    done = run(sys.executable, "-m", "ruff", "check", ".")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (rewrite("RoundedUp(count, 300)", "RoundedUp(count // 2, 300)"), "kind RoundedUp, candidate 2"),
        (rewrite(", Doubled(count)]", "]"), "no sample has a candidate of the kind Doubled"),
    ],
)
def test_verify_forces_every_candidate_and_misses_no_kind(planned, command, edit, message):
    edit(planned)
    assert generate(planned, command)[0] == 0
    done = opwright("verify", "swish", "--random", 0)
    assert (done.returncode, message in done.stdout) == (1, True), done.stdout + done.stderr


def test_a_planner_can_build_on_one_of_opwrights(pack, command):
    (pack.root / "demo_pack/plans").mkdir()
    pack.planner = """\
from opwright.plans import DeviceFacts, planner, rows


@planner
def plan(count: int, device: DeviceFacts) -> list[rows.Plan]:
    return rows.plan(count, 1, device)
"""
    pack.op["plan"] = "sizes.plan(numel(x))"
    pack.op["launches"][0]["threads"] = "numel(x) * plan.lanes"
    assert generate(pack, command)[0] == 0
    done = opwright("verify", "swish", "--random", 0)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_planner_that_packs_rely_on_keeps_its_kinds_and_fields():
    facts = DeviceFacts(False, True, cores=8, shared_bytes=32768, max_threads=256, max_bindings=8)
    candidates = rows.plan(64, 4, facts)
    assert {type(one) for one in candidates} == {rows.Serial, rows.Shared, rows.Subgroup}
    for one in candidates:
        assert min(one.lanes, one.threads, one.unroll) > 0 <= one.items
        assert one.subgroups == isinstance(one, rows.Subgroup)


def calling(plan):
    return lambda pack: pack.op.update(plan=plan)


MISTAKES = [
    (calling("sizes.plna(1)"), '"sizes.', "no planner 'plna'; did you mean 'plan'?"),
    (calling("size.plan(1)"), '"size.', "the package has no plans/size.py"),
    (calling("builtin.sizes.plan(1)"), '"builtin.', "has no plans/sizes.py"),
    (calling("k + 1"), '"k + 1', "a plan is a call of a planner"),
    (calling("sizes.plan(1, 2)"), '"sizes.', "the planner 'plan' takes (count)"),
    (calling("sizes.plan()"), '"sizes.', "the planner 'plan' takes (count)"),
    (calling("sizes.plan(cuont=1)"), '"sizes.', "did you mean 'count'?"),
    (calling("sizes.plan(plan.count)"), '"sizes.', "'plan' is defined in terms of itself"),
    (rewrite(", device: DeviceFacts", ""), '"sizes.', "must be `device`"),
    (rewrite(" -> list[Exact | Padded]", ""), '"sizes.', "return annotation names its kinds"),
    (rewrite("Sized(Candidate)", "Sized"), '"sizes.', "must derive from opwright.plans.Candidate"),
    (rewrite("class Exact(", "class Exact(("), '"sizes.', "cannot read demo_pack.plans.sizes"),
    (rewrite('= "rounded_up"', '= "roundedup"'), '"sizes.', "which the op lacks; did you mean 'rounded_up'?"),
    (rewrite("list[Exact | Padded]", "list[Padded]"), '"exact"', "no kind of candidate runs as the variant 'exact'"),
    (rewrite("class Exact(Sized)", "class Exact(RoundedUp)"), '"sizes.', "'exact' must come before 'rounded_up'"),
    (rewrite("def spare", "def extra"), '"plan.count +', "can be Doubled here, which has no field 'spare'"),
    (lambda p: p.op["launches"][0].update(threads="plan.spare"), '"plan.spare', "can be Exact here"),
    (lambda p: p.op["launches"][0].update(threads="plan.cuont"), '"plan.cuont', "did you mean 'count'?"),
    (lambda p: p.op["variants"][0].update(when="k > 7"), '"k > 7', "the plan chooses the variant"),
]


@pytest.mark.parametrize(("edit", "place", "message"), MISTAKES, ids=[message for _, _, message in MISTAKES])
def test_a_mistake_in_a_plan_is_reported_with_its_place(planned, command, edit, place, message):
    edit(planned)
    status, output = generate(planned, command)
    assert status == 2
    assert any(line.startswith(planned.place_of(place)) and message in line for line in output.splitlines()), output
