import shutil

import pytest
from support import ROOT, git

BIAS = {"name": "bias", "type": "float", "default": 0}


def rename_argument(pack):
    pack.op["attributes"][0]["name"] = "gain"


@pytest.mark.parametrize(
    ("edit", "breaks", "message"),
    [
        (lambda p: p.schema["ops"].pop(0), True, "op 'swish': removed"),
        (lambda p: p.op.update(name="swoosh"), True, "removed, or renamed to 'swoosh'"),
        (lambda p: p.op.update(internal=True), True, "made internal"),
        (lambda p: p.op["attributes"].clear(), True, "argument 'k' removed"),
        (rename_argument, True, "or renamed to 'gain'"),
        (lambda p: p.op["attributes"].insert(0, BIAS), True, "'k' reordered from position 2 to 3"),
        (lambda p: p.op.update(signature=["x", "*", "k"]), True, "became keyword-only"),
        (lambda p: p.op["attributes"].append({"name": "n", "type": "int"}), True, "added with no default"),
        (lambda p: p.op["attributes"][0].update(default=2), True, "default changed from 1.0 to 2.0"),
        (lambda p: p.op["inputs"][0].update(dtype="float32"), True, "dtype changed from float to float32"),
        (lambda p: p.op["inputs"][0].update(shape=["n"]), True, "shape changed from any to [n]"),
        (lambda p: p.op["rules"].append({"require": "k > 0", "message": "m"}), True, "rule added: `k > 0`"),
        (lambda p: p.op["rules"][0].update(require="k < 9"), True, "rule changed from `isfinite(k)` to `k < 9`"),
        (lambda p: p.op["outputs"][0].update(dtype="float32"), True, "the dtype of output 'y' changed"),
        (lambda p: p.op.pop("gradients"), True, "the gradient of 'x' was removed"),
        (lambda p: p.kernel.update(name="other"), True, "reuses ID 1, which belonged to 'swish'"),
        (lambda p: p.kernel.update(id=7), True, "ID changed from 1 to 7"),
        (lambda p: p.op["attributes"].append(BIAS), False, "argument 'bias' added"),
        (lambda p: p.schema["ops"].append({**p.op, "name": "twin"}), False, "op 'twin': added"),
        (lambda p: p.schema["ops"].pop(1), False, "op 'swish_slope': removed"),
        (lambda p: p.op["rules"].clear(), False, "rule removed"),
        (lambda p: p.op["rules"][0].update(require="(isfinite( k ))", message="new"), False, "changed in rules"),
        (lambda p: p.op["inputs"][0].update(dtype="number"), False, "dtype changed from float to number"),
        (lambda p: p.op.update(doc="Better words."), False, "changed in doc"),
        (lambda p: p.op.update(plan="rows.plan(numel(x), 1)"), False, "changed in plan"),
        (lambda p: p.kernel.update(lists={"x": 2}), False, "its declaration changed"),
        (lambda p: p.op.update(in_place=True, aliases=["swoosh"]), False, "changed in aliases, in_place"),
        (lambda p: p.op.update(name="swoosh", aliases=["swish"]), False, "now another name for 'swoosh'"),
        (lambda p: None, False, "no changes"),
    ],
)
def test_changes_are_sorted(pack, command, edit, breaks, message):
    shutil.copy(pack.schema_file, "old.json")
    edit(pack)
    pack.save()
    status, output = command("diff", "old.json", "schema/ops.json")
    assert status == breaks
    assert message in (output.partition("Compatible:")[0] if breaks else output)


@pytest.mark.parametrize(("field", "lost"), [("aliases", "alias 'swoosh'"), ("in_place", "in-place form 'swish_'")])
def test_other_names_cannot_be_taken_back(pack, command, field, lost):
    pack.op |= {"aliases": ["swoosh"], "in_place": True}
    pack.save()
    shutil.copy(pack.schema_file, "old.json")
    del pack.op[field]
    pack.save()
    status, output = command("diff", "old.json", "schema/ops.json")
    assert (status, f"{lost} was removed" in output) == (1, True)


def test_an_overload_may_come_but_not_go(pack, command):
    shutil.copy(pack.schema_file, "old.json")
    pack.op["overloads"] = [{"when": "is_bool(k)", "call": "swish(x, float(k))"}]
    pack.save()
    assert command("diff", "old.json", "schema/ops.json")[0] == 0
    status, output = command("diff", "schema/ops.json", "old.json")
    assert (status, "the overload for `is_bool(k)` was changed or removed" in output) == (1, True)


def test_a_rule_changes_with_the_let_that_it_reads(pack, command):
    pack.op |= {"let": {"most": 9}, "rules": [{"require": "k < most", "message": "too large"}]}
    pack.save()
    shutil.copy(pack.schema_file, "old.json")
    pack.op["let"]["most"] = 5
    pack.save()
    assert command("diff", "old.json", "schema/ops.json")[0] == 1


def test_an_output_changes_with_the_plan_that_it_reads(pack, command):
    pack.op |= {"plan": "rows.plan(9, 1)", "outputs": [{"name": "y", "shape": ["plan.lanes"], "dtype": "float32"}]}
    pack.save()
    shutil.copy(pack.schema_file, "old.json")
    pack.op["plan"] = "rows.plan(99, 1)"
    pack.save()
    assert "the shape of output 'y' changed" in command("diff", "old.json", "schema/ops.json")[1]


@pytest.mark.parametrize(
    ("field", "value", "status"), [("result", "n < 8", 1), ("parameters", ["m", "n"], 1), ("result", "(n<m)", 0)]
)
def test_a_rule_changes_with_the_formulas_that_it_calls(pack, command, field, value, status):
    inner = {"name": "inner", "doc": "d", "parameters": ["n", "m"], "result": "n < m"}
    pack.schema["formulas"] = [inner, {"name": "outer", "doc": "d", "parameters": ["n"], "result": "inner(n, 9)"}]
    pack.op["rules"][0]["require"] = "outer(k)"
    pack.save()
    shutil.copy(pack.schema_file, "old.json")
    inner[field] = value
    pack.save()
    assert command("diff", "old.json", "schema/ops.json")[0] == status


def test_git_revisions_with_their_included_files(pack, command):
    more = pack.root / "schema/more.json"
    more.write_text('{"ops": [{"name": "extra", "doc": "d"}]}')
    pack.schema["include"] = ["more.json"]
    pack.save()
    git(pack.root.parent, "init", "-q")  # the project is a subfolder of the repository
    git(pack.root, "add", ".")
    git(pack.root, "commit", "-qm", "first")
    more.write_text("{}")
    assert "op 'extra': removed" in command("diff", "HEAD", "schema/ops.json")[1]
    git(pack.root, "commit", "-qam", "second")
    assert command("diff", "HEAD~1", "HEAD")[0] == 1
    assert command("diff", "HEAD", "HEAD~1:demo-pack/schema/ops.json")[0] == 0
    assert command("diff", "nowhere", "HEAD") == (2, "opwright: nowhere is neither a file nor a git revision\n")


def test_the_built_in_schema_does_not_differ_from_itself(command):
    assert command("diff", *[ROOT / "schema/ml_training.json"] * 2) == (0, "no changes\n")
