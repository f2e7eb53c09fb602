"""Op packs, and what `opwright verify` catches in them."""

import re
import shlex
import sys

import pytest
from support import ROOT, opwright, python, run, snapshot

from opwright.gen.scaffolding import create_pack


def test_a_new_pack_passes_its_own_checks_before_it_is_installed(pack):
    done = opwright("verify", cwd=pack.root / "schema")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "2 passed, 0 failed")
    for tool in (["pytest", "-q"], ["ruff", "check", "."], ["ruff", "format", "--check", "."]):
        done = run(sys.executable, "-m", *tool)
        assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", ["demo-pack", "9lives", "class", "json", "opwright"])
def test_new_refuses_a_used_folder_and_an_unusable_name(pack, command, name):
    before = snapshot(pack.root.parent)
    assert command("new", pack.root.parent / name)[0] == 2
    assert snapshot(pack.root.parent) == before


def swap_push_constants(pack):
    pack.kernel["push"] |= {"gain": "f32"}
    pack.edit_kernel("store_y(i, x *", "store_y(i, params.gain * x *")
    pack.op["launches"][0]["push"] |= {"gain": "k", "k": 1}


def slip_at_unsampled_sizes(pack):
    pack.edit_kernel("let x = load_x(i);", "let x = load_x(i) + f32(params.count > 15u && params.count != 574u);")


def ignore_strides(pack):
    pack.op["inputs"][0]["strided"] = True


def break_a_rare_variant(pack):
    pack.op["variants"] = [
        {"name": "huge", "when": "numel(x) > 1e9", "let": {"gain": "-k"}},
        {"name": "usual", "let": {"gain": "k"}},
    ]
    pack.op["launches"][0]["push"]["k"] = "gain"


def break_a_rare_variant_at_large_sizes(pack):
    break_a_rare_variant(pack)
    pack.op["variants"][0]["let"]["gain"] = "k if numel(x) in [0, 3, 15, 574] else -k"


FAULTS = {
    "a variant at a size that no sample has": (break_a_rare_variant_at_large_sizes, "random", "variant huge"),
    "a wrong sign": (
        lambda p: p.edit_kernel("x * sigmoid(params.k", "x * sigmoid(-params.k"),
        "values",
        "the worst, at [0, 0]",
    ),
    "a missing bounds check": (
        lambda p: p.edit_kernel("if (i >= params.count) { return; }", ""),
        "values",
        "past the end",
    ),
    "swapped push constants": (swap_push_constants, "values", "should be"),
    "an unwritten tail": (
        lambda p: p.op["launches"][0].update(threads="max(numel(x) // 256, 1) * 256"),
        "values",
        "never written",
    ),
    "a wrong gradient": (
        lambda p: p.op["gradients"].update(x="grad_y * swish_slope(x, 1.0)"),
        "gradients",
        "the gradient of x",
    ),
    "ignored strides": (ignore_strides, "strided", "transposed"),
    "a wrong variant": (break_a_rare_variant, "variants", "variant huge"),
    "a size that no sample has": (slip_at_unsampled_sizes, "random", "should be"),
}


@pytest.mark.parametrize(("plant", "check", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught_and_the_printed_line_reproduces_it(pack, command, plant, check, message):
    plant(pack)
    pack.save()
    assert command("codegen")[0] == 0
    done = opwright("verify", "swish")
    header, row = (line.split() for line in done.stdout.splitlines()[2:4])
    assert (done.returncode, header[row.index("FAIL")], message in done.stdout) == (1, check, True), done.stdout
    again = opwright(*shlex.split(re.search("reproduce: opwright (.*)", done.stdout)[1]))
    assert (again.returncode, "should be" in again.stdout or "past the end" in again.stdout) == (1, True)


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        (lambda p: p.op.pop("samples"), "the entry has no samples"),
        (lambda p: p.op.update(reference="activation.absent"), "cannot find the reference"),
        (lambda p: p.op["rejects"].append({"x": [2]}), "should be refused"),
        (lambda p: p.op.update(variants=[{"name": "odd", "needs": "k == 99"}, {"name": "usual"}]), "no sample meets"),
        (
            lambda p: p.edit_kernel("let x = load_x(i);", "let x = load_x(i) + i;"),
            "activation/swish.wgsl:9: in kernel demo_pack.swish",
        ),
        (
            lambda p: p.edit_kernel("let x = load_x(i);", "let x = {{ absent }};"),
            "activation/swish.wgsl:9: in kernel demo_pack.swish",
        ),
        (
            lambda p: p.edit_kernel("let x = load_x(i);", "{% for _ in range(9) %}\n;\n{% endfor %}\nlet x = ;"),
            "swish.wgsl:12: ",
        ),
    ],
)
def test_an_incomplete_entry_or_a_broken_kernel_fails_with_its_cause(pack, command, plant, message):
    plant(pack)
    pack.save()
    assert command("codegen")[0] == 0
    done = opwright("verify", "swish", "--random", 0)
    assert (done.returncode, message in done.stdout) == (1, True), done.stdout + done.stderr


def test_a_variant_replaces_a_default_in_the_launch_and_in_the_gradient(pack, command):
    pack.op["let"] = {"gain": "k", "times": 2, "steep": "gain * times"}
    pack.op["variants"] = [
        {"name": "halved", "when": "numel(x) > 9", "let": {"gain": "k / 2"}},
        {"name": "once", "let": {"times": 1}},
    ]
    pack.op["launches"][0]["push"]["k"] = "steep"
    pack.op["gradients"]["x"] = "grad_y * swish_slope(x, steep)"
    pack.save()
    assert command("codegen")[0] == 0
    done = opwright("verify", "swish", "--random", 0)
    assert done.returncode == 0, done.stdout


def test_verify_refuses_stale_code_and_an_unknown_op(pack):
    assert "did you mean 'swish'?" in opwright("verify", "swsh").stderr
    pack.op["doc"] = "Changed."
    pack.save()
    done = opwright("verify")
    assert (done.returncode, "run `opwright codegen` first" in done.stderr) == (2, True)


def test_outside_a_project_verify_checks_the_built_in_ops(tmp_path):
    assert opwright("verify", "neg", cwd=tmp_path).stdout.endswith("1 passed, 0 failed\n")


def test_two_packs_with_the_same_kernel_ids_mix_with_built_in_ops(pack, command):
    other = create_pack(pack.root.parent / "other").root
    pack.edit_kernel("store_y(i, x *", "store_y(i, 2.0 * x *")
    pack.op["gradients"]["x"] = "mul(grad_y, 2) * swish_slope(x, k)"
    pack.save()
    command("codegen")
    code = """
import demo_pack, other, opwright as ow
x = ow.tensor([0.5, -1.0], requires_grad=True)
@ow.capture
def step():
    x.grad = None
    loss = (demo_pack.swish(x) - other.swish(x) - ow.ops.silu(x) + 3 * x).sum()
    loss.backward()
    return loss
step()
with ow.profile() as profile:
    loss = step()
print(f"{loss:.4f}", x.grad.numpy().round(4), sorted(row.name for row in profile.rows("kernel") if "swish" in row.name))
"""
    kernels = ["demo_pack.swish", "demo_pack.swish_slope", "other.swish", "other.swish_slope"]
    assert python(code, PYTHONPATH=str(other)) == f"-1.5000 [3. 3.] {kernels}\n"


def test_optional_inputs_guarded_lets_and_names_that_shadow_others(pack, command):
    optional = [{"name": name, "dtype": "float", "shape": ["n"], "optional": True} for name in ("w", "b")]
    pack.schema["ops"].append(
        {
            "name": "sum",
            "doc": "Shadows an op of opwright's, and a builtin of Python's.",
            "inputs": [{"name": "x", "dtype": "float"}, *optional],
            "attributes": [{"name": "d", "type": "int", "default": 0}],
            "let": {"size": "numel(w)", "parts": "total(x.shape) // d"},
            "rules": [{"require": "(w is None or size == n) and (d == 0 or parts > 0)", "message": "m"}],
            "outputs": [{"name": "y"}],
            "composite": "builtin.sum(x if b is None else x + b)",
        }
    )
    pack.save()
    assert command("codegen")[0] == 0
    code = (
        "import demo_pack as p, opwright as ow; x = ow.ops.ones(3); print(p.sum(x).item(), p.sum(x, b=x, d=2).item())"
    )
    assert python(code) == "3.0 6.0\n"


def test_a_guarded_let_is_written_once_and_computed_only_under_its_guard(pack, command):
    pack.op["attributes"].append({"name": "d", "type": "int", "default": 0})
    pack.op["let"] = {"share": "numel(x) // d", "rest": "share % 7"}
    pack.op["rules"] += [
        {"require": "d == 0 or (share > 0 and rest < share)", "message": "too few"},
        {"require": "(share if d != 0 else 0) < 99", "message": "too many"},
    ]
    pack.save()
    assert command("codegen")[0] == 0
    assert (pack.generated / "ops_ops.py").read_text().count("// d") == 1
    code = "import demo_pack as p, opwright as ow; x = ow.ops.ones(16); p.swish(x); p.swish(x, d=2); p.swish(x, d=4)"
    assert "swish: too few (d=4, x=float32[16])" in run(sys.executable, "-c", code).stderr


@pytest.mark.parametrize(("declared", "status"), [({"like": "x"}, 0), ({"shape": [3]}, 1), ({"dtype": "int32"}, 1)])
def test_verify_checks_what_a_composite_declares_of_its_output(pack, command, declared, status):
    same = {key: pack.op[key] for key in ("doc", "inputs", "attributes", "reference")}
    outputs, samples = [{"name": "y", **declared}], [{"x": [2, 3]}]
    pack.schema["ops"].append(
        {**same, "name": "same", "outputs": outputs, "composite": "swish(x, k)", "samples": samples}
    )
    pack.save()
    assert command("codegen")[0] == 0
    done = opwright("verify", "same", "--random", 0)
    assert (done.returncode, "the entry declares the" in done.stdout) == (status, bool(status)), done.stdout


def test_an_op_of_one_fixed_shape_gets_random_values(pack, command):
    pack.op["inputs"][0]["shape"], pack.op["samples"] = [9], [{"x": {"values": [0] * 9}}]
    pack.op["rejects"] = []
    pack.save()
    assert command("codegen")[0] == 0
    header, row = (line.split() for line in opwright("verify", "swish").stdout.splitlines()[2:4])
    assert (row[header.index("random")].isdecimal(), row[-1]) == (True, "ok")


def test_a_map_with_no_shape_rule_refuses_inputs_that_do_not_broadcast(pack, command):
    pack.schema["kernels"][1]["bindings"]["gain"] = "read"
    pack.schema["ops"][1]["inputs"].append({"name": "gain", "dtype": "float", "strided": True})
    pack.schema["ops"][1]["samples"] = []
    del pack.op["gradients"]
    pack.save()
    assert command("codegen")[0] == 0
    code = """
import opwright as ow
from demo_pack.generated import ops
for shape in (2, 1), (3,), (2, 1, 4), (0,):
    try:
        print(ops.swish_slope(ow.ops.ones(2, 4), ow.ops.ones(shape), 1.0).shape)
    except ValueError as error:
        print(error)
"""
    refusal = "demo_pack.swish_slope: gain, of shape {}, does not broadcast to the result's shape [2, 4]"
    assert python(code).splitlines() == ["(2, 4)", *map(refusal.format, ([3], [2, 1, 4], [0]))]


def test_an_input_without_a_gradient_says_so_in_backward(pack, command):
    del pack.op["gradients"]
    pack.save()
    command("codegen")
    done = run(
        sys.executable,
        "-c",
        "import demo_pack, opwright as ow; demo_pack.swish(ow.tensor(1.0, requires_grad=True)).backward()",
    )
    assert "swish: there is no gradient for 'x'" in done.stderr


def test_under_an_opwright_that_is_too_old_a_pack_names_the_version_it_needs(pack):
    file = pack.generated / "_interface.py"
    file.write_text(re.sub(r"require\(.*", 'require(999, package="demo_pack", generator="9.1.0")', file.read_text()))
    assert "demo_pack needs opwright 9.1.0 or later" in run(sys.executable, "-c", "import demo_pack").stderr


def test_code_that_the_first_release_generated_still_runs():
    """frozen_pack is never regenerated: it stands for the packs that people have committed."""
    code = (
        "from opwright.testing import *\nfor name in op_names('.'): check_op('.', name, random_shapes=1); print(name)"
    )
    assert python(code, cwd=ROOT / "tests/generator/frozen_pack").split() == [
        "swish",
        "swish_slope",
        "softsign",
        "softsign_backward",
        "row_norm",
    ]


def test_a_packs_kernel_reports_an_overflow(pack, command):
    pack.op["inputs"][0]["dtype"] = "int32"
    del pack.op["gradients"]
    pack.edit_kernel("x * sigmoid(params.k * x));", "checked_mul_add(x, x, 0));")
    pack.edit_kernel("// @kernel swish\n", '// @kernel swish\n{% include "common/integers.wgsl" %}\n')
    pack.save()
    assert command("codegen")[0] == 0
    code = """
import demo_pack, opwright as ow
try:
    for number in (46340, 46341):
        print(demo_pack.swish(ow.tensor(number)).item())
except OverflowError as error:
    print(error)
"""
    assert python(code).startswith("2147395600\ndemo_pack.swish: a result does not fit int32")
