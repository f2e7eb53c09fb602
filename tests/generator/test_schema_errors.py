"""Mistakes in a schema: each is reported with its place, and nothing is written."""

import pytest
from support import snapshot


def put(path, value):
    """An edit that sets `op.inputs.0.name`, `kernel.id` or `schema.include`, say."""

    def edit(pack):
        root, *steps, last = [int(step) if step.isdecimal() else step for step in path.split(".")]
        node = getattr(pack, root)
        for step in steps:
            node = node[step]
        node[last] = value

    return edit


def replace_a_let_that_picks_the_variant(pack):
    pack.op["let"] = {"big": "k > 9"}
    pack.op["variants"] = [{"name": "huge", "when": "big", "let": {"big": False}}, {"name": "usual"}]


def make_a_vector_atomic(pack):
    pack.kernel["bindings"]["y"] = "atomic"
    pack.kernel["vectors"] = {"y": 4}


MISTAKES = [
    (put("op.overloads", [{"when": "k", "call": "max(k, 1)"}]), '"max(k, 1)"', "one call of an op of this schema"),
    (put("op.rules.0.require", "isfinite(kk)"), '"isfinite(kk)"', "op 'swish': unknown name 'kk'; did you mean 'k'?"),
    (put("op.rules.0.require", "isfinit(k)"), '"isfinit(k)"', "did you mean 'isfinite'?"),
    (put("op.rules.0.require", "x.shap"), '"x.shap"', "unknown attribute 'shap'; did you mean 'shape'?"),
    (put("op.rules.0.require", "ceil_div(k)"), '"ceil_div(k)"', "ceil_div takes (a, b)"),
    (put("op.rules.0.require", "k >"), '"k >"', "cannot parse"),
    (put("op.rules.0.require", "__import__('os')"), '"__import__', "is not a name"),
    (put("op.rules.0.require", "eval('1')"), '"eval', "unknown op or function 'eval'"),
    (put("op.rules.0.require", "os.system('ls')"), '"os.system', "no composites/os.py"),
    (put("op.rules.0.require", "(lambda: 1)()"), '"(lambda', "can be called"),
    (put("op.rules.0.require", "f'{k}'"), "\"f'", "not part of the expression language"),
    (put("op.rules.0.require", "-" * 60 + "k"), '"---', "nests at most"),
    (put("op.rules.0.require", "k + " * 600 + "k"), '"k + ', "at most 2000 characters"),
    (put("op.gradients.x", "swish_slop(x, k)"), '"swish_slop(', "did you mean 'swish_slope'?"),
    (put("op.gradients.x", "silu(x, kk=1)"), '"silu(', "in the call of 'silu'"),
    (put("op.gradients", {"z": "grad_y"}), '"z"', "unknown input 'z'"),
    (put("op.launches.0.kernel", "swsh"), '"swsh"', "unknown kernel 'swsh'; did you mean 'swish'?"),
    (
        put("op.launches.0.push", {"count": 1, "cuont": 1}),
        '"cuont"',
        "has no push constant 'cuont'; did you mean 'count'?",
    ),
    (put("op.launches.0.bind", {"y": "(x)"}), '"(x)"', "writes 'x', which is not mutated"),
    (put("kernel.lists", {"cuont": 2}), '"cuont"', "unknown binding or push constant 'cuont'; did you mean 'count'?"),
    (put("kernel.lists", {"x": 2}), None, "the binding 'x' takes a list"),
    (put("kernel.lists", {"x": 30}), None, "takes 136 bytes"),
    (make_a_vector_atomic, '"y"', "'y' is atomic, so it cannot be a vector or part of a map"),
    (put("op.inputs.0.dtype", "flaot"), '"flaot"', "unknown dtype 'flaot'; did you mean 'float'?"),
    (put("op.gradeints", {}), '"gradeints"', "op 'swish': unknown field 'gradeints'; did you mean 'gradients'?"),
    (put("op.aliases", ["swish_slope"]), None, "the name 'swish_slope' is already taken"),
    (put("op.aliases", ["class"]), '"class"', "is a Python keyword"),
    (put("op.in_place", "inplace"), '"inplace"', "unknown bool attribute that is false by default 'inplace'"),
    (put("op.in_graph", "silu(x)"), None, "'in_graph' needs an op that mutates its first input alone"),
    (put("op.name", "lambda"), '"lambda"', "is a Python keyword"),
    (put("op.name", "a(); import os"), '"a();', "must be a lower-case name"),
    (put("op.name", "swish\n"), '"swish\\n"', "must be a lower-case name"),
    (put("op.attributes.0.name", "class"), '"class"', "is a Python keyword"),
    (put("op.let", {"rt": 1}), '"rt"', "a name that generated code uses"),
    (put("op.form", "rowise"), '"rowise"', "did you mean 'rowwise'?"),
    (put("op.samples", [{"x": [2], "kk": 1}]), '"kk"', "unknown argument 'kk'"),
    (put("kernel.source", "../../../../x.wgsl"), '"../', "leaves the kernel folder"),
    (put("kernel.source", "activation/swsh.wgsl"), '"activation/swsh', "did you mean 'activation/swish.wgsl'?"),
    (put("schema.include", ["../../other.json"]), '"../', "leaves the project"),
    (put("schema.include", ["absent.json"]), '"absent', "cannot read schema/absent.json"),
    (put("schema.retired_kernel_ids", [{"id": 3}]), None, "is not of type 'integer'"),
    (put("op.let", {"unread": "nonsense"}), '"nonsense"', "unknown name 'nonsense'"),
    (replace_a_let_that_picks_the_variant, None, "cannot replace 'big', which is used before one is chosen"),
    (put("op.let", {"grad_y": 1}), '"grad_y"', "generated code uses for this op"),
    (put("op.inputs.0.shape", ["width", "widht"]), '"widht"', "used nowhere else; did you mean 'width'?"),
    (put("op.launches.0.bind", {"x": "(k)"}), '"(k)"', "takes a tensor"),
    (put("op.launches.0.threads", "numel(x) / 2"), '"numel(x) /', "use // or ceil_div"),
    (put("op.rejects", [{"x": "3,5"}]), '"3,5"', "must be a shape"),
    (put("schema.format", 99), "99", "needs a newer opwright"),
    (put("schema.version", "1\nimport os"), '"1\\n', "a version such as"),
    (
        put("schema.kernels.1.id", 1),
        None,
        "kernel 'swish_slope': duplicate ID 1: kernel 'swish' has it at schema/ops.json:",
    ),
    (put("schema.retired_kernel_ids", [2]), None, "ID 2 is retired"),
    (put("kernel.push", {f"p{i}": "u32" for i in range(30)}), None, "takes 132 bytes"),
    (put("op.attributes.0.default", "high"), None, "has type float, which its default 'high' is not"),
    (put("op.launches.0.loop", {"count": 3}), None, "'count' counts the loop"),
    (put("op.launches.0.loop", {"stpe": 3}), '"stpe"', "has no push constant 'stpe'"),
    (put("op.launches.0.push.count", "n"), '"n"', "unknown name 'n'"),
    (
        put("op.outputs", [{"name": "y", "like": "x"}, {"name": "z", "like": "x"}]),
        '"z"',
        "no launch writes the output 'z'",
    ),
]


@pytest.mark.parametrize(("edit", "place", "message"), MISTAKES, ids=[mistake[2][:40] for mistake in MISTAKES])
def test_a_mistake_is_reported_where_it_stands(pack, command, edit, place, message):
    edit(pack)
    pack.save()
    before = snapshot(pack.root)
    status, output = command("codegen")
    lines = [line for line in output.splitlines() if message in line]
    assert (status, bool(lines), snapshot(pack.root)) == (2, True, before), output
    assert lines[0].startswith(f"{pack.place_of(place)}: error: " if place else "schema/ops.json:")


def test_all_mistakes_are_reported_at_once_in_file_order(pack, command):
    pack.kernel["id"] = 2
    pack.op["rules"][0]["require"] = "a and b"
    pack.op["let"] = {"count": "count + 1"}
    pack.op["launches"][0]["push"] = {}
    pack.schema["ops"][1]["inputs"][0]["dtpye"] = "float"
    pack.save()
    lines = command("codegen")[1].splitlines()
    wanted = ["duplicate ID", "name 'a'", "name 'b'", "in terms of itself", "field 'dtpye'", "5 errors"]
    assert [part in line for part, line in zip(wanted, lines, strict=True)] == [True] * 6


def test_where_a_kernel_and_its_entry_disagree_both_are_named(pack, command):
    pack.edit_kernel("params.count", "params.cout")
    status, output = command("codegen")
    assert status == 2
    assert output.startswith(
        "schema/ops.json:8:15: error: kernel 'swish': demo_pack/kernels/activation/swish.wgsl:8 uses"
    )
    assert "did you mean 'count'?" in output


@pytest.mark.parametrize("setting", ['output = "../elsewhere"', 'output = "."'])
def test_output_cannot_leave_the_project(pack, command, setting):
    file = pack.root / "pyproject.toml"
    file.write_text(file.read_text().replace('output = "demo_pack/generated"', setting))
    status, output = command("codegen")
    assert (status, "inside the project" in output) == (2, True)


def test_a_link_out_of_the_project_is_not_followed(pack, command):
    (pack.root.parent / "outside.json").write_text("{}")
    (pack.root / "schema/more.json").symlink_to(pack.root.parent / "outside.json")
    pack.schema["include"] = ["more.json"]
    pack.save()
    assert "leaves the project" in command("codegen")[1]
