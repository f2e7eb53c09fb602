"""Ops that are defined in a running program, and faults that `verify` must report truly."""

import copy
import math
import re
import sys

import numpy as np
import pytest
from support import ROOT, assert_close, leaf, python, run

import opwright as ow
from opwright.errors import ArgumentError, KernelError
from opwright.verify.trials import trials

CUBE = {
    "kernels": [
        {"name": "cube", "source": "cube.wgsl", "map": True, "workgroup": 64, "bindings": {"x": "read", "y": "write"}}
    ],
    "ops": [
        {
            "name": "cube",
            "inputs": [{"name": "x", "dtype": "float"}],
            "outputs": [{"name": "y", "like": "x"}],
            "launches": [{"kernel": "cube"}],
            "gradients": {"x": "3 * x * x * grad_y"},
            "samples": [{"x": [5]}],
        }
    ],
}
POWER = 3


def raised(x):
    return np.power(x, POWER)


def cube(body="y = x * x * x;", reference=lambda x: raised(x), others=(), **fields):
    schema = copy.deepcopy(CUBE)
    schema["ops"] = [schema["ops"][0] | fields, *others]
    return ow.define(schema, {"cube.wgsl": f"// A cube.\nfn apply() {{ {body} }}"}, {"cube": reference})


def failure(lib, capsys):
    """The check that failed and the message, once the line that is given to reproduce it has failed too."""
    with pytest.raises(AssertionError) as caught:
        lib.verify(random=0)
    lines = capsys.readouterr().out.splitlines()
    row = next(line for line in lines if line.endswith("FAILED"))
    with pytest.raises(AssertionError):
        eval(re.search("reproduce: (.*)", str(caught.value))[1])
    capsys.readouterr()
    return lines[2].split()[row.split().index("FAIL")], str(caught.value)


def test_an_overload_hands_a_form_of_call_to_another_op():
    total = {
        "name": "summed",
        "inputs": [{"name": "terms", "dtype": "float", "list": True, "variadic": True}],
        "outputs": [{"name": "y", "item": True}],
        "composite": "sum(stack(terms))",
    }
    overloads = [{"when": "is_tensor(more)", "call": "summed(x, more)"}, {"when": "more", "call": "cube(-x)"}]
    lib = cube(overloads=overloads, attributes=[{"name": "more", "type": "index", "default": None}], others=[total])
    x, out = ow.tensor([1.0, 2.0]), ow.tensor([0.0, 0.0])
    assert (lib.cube(x, x), lib.summed([x]), lib.summed(x), lib.cube(x).tolist()) == (6, 3, 3, [1, 8])
    assert lib.cube(x, True, out=out) is out
    assert out.tolist() == [-1, -8]
    with pytest.raises(ArgumentError, match="out is not supported"):
        lib.cube(x, x, out=out)


@pytest.mark.parametrize("own", [[], ["max", "all"]])
def test_a_function_and_an_op_may_share_a_name(own):
    def op(name, composite):
        return {"name": name, "inputs": [{"name": "x", "dtype": "float"}], "outputs": [{"name": "y"}]} | {
            "rules": [{"require": "all([max(n, 0) > 0 for n in x.shape])", "message": "x cannot be empty"}],
            "composite": composite,
        }

    others = [op(name, "-x") for name in own]
    lib = cube(others=[*others, op("every", "stack([sum(ops.max(x)), builtin.max(x), builtin.min(x) * max(2, 3)])")])
    assert lib.every(ow.tensor([1.0, 4.0])).tolist() == [-5 if own else 4, 4, 3]


def test_a_defined_op_has_aliases_and_in_place_forms():
    switch = {"name": "inplace", "type": "bool", "default": False}
    lib, x = cube(aliases=["third_power"], in_place="inplace", attributes=[switch]), ow.tensor([1.0, -2.0])
    assert lib.third_power(x).tolist() == [1, -8]
    assert lib.third_power_(x) is x
    assert lib.cube(x, inplace=True) is x
    assert x.tolist() == [1, -512]


def test_a_defined_op_has_checks_gradients_and_a_profile():
    lib, x = cube(), leaf([1.0, -2.0])
    with ow.profile() as profile:
        lib.cube(x).sum().backward()
    assert (x.grad.tolist(), "cube" in [row.name for row in profile.rows()]) == ([3, 12], True)
    with pytest.raises(TypeError, match="cube: x must be"):
        lib.cube(ow.tensor([1]))
    lib.verify(random=1)


def test_defining_a_name_again_takes_effect_at_once_in_a_captured_function_too():
    lib = first = cube()
    step, x = ow.capture(lambda x: lib.cube(x)), ow.tensor([2.0])
    assert [step(x).item() for _ in range(3)] == [8, 8, 8]
    lib = cube("y = x * x;")
    assert (lib.cube(x).item(), step(x).item(), first.cube(x).item()) == (4, 4, 8)


def test_the_composite_in_the_docs_calls_an_internal_op():
    page = (ROOT / "docs/schema.md").read_text("utf-8")
    shared = {"inputs": [{"name": "x", "dtype": "float"}], "outputs": [{"name": "y"}]}
    ops = [
        shared | {"name": "row_mean", "internal": True, "composite": "mean(x, -1)"},
        shared | {"name": "centred", "composite": "lines.centred(x)"},
    ]
    lib = ow.define({"ops": ops}, {"composites/lines.py": re.search(r"(?s)# composites/lines.py.*?(?=```)", page)[0]})
    assert lib.centred(ow.tensor([[1.0, 3.0]])).tolist() == [[-1, 1]]


def test_an_uncaught_error_shows_the_generated_line():
    code = f"import opwright as ow; ow.define({CUBE}, {{'cube.wgsl': 'fn apply() {{}}'}}).cube(3)"
    assert 'check.tensor("cube", "x", x' in run(sys.executable, "-c", code).stderr


def test_a_saved_library_is_a_pack_with_its_references(tmp_path):
    table = np.ones(1)
    with pytest.raises(ArgumentError, match="'table' is of the type ndarray"):
        cube(reference=lambda x: x * table).save(tmp_path / "cubes")
    assert not list(tmp_path.iterdir())
    _, chosen = lambda x: -x, lambda x: raised(x) * math.cos(0)
    cube(reference=chosen).save(tmp_path / "cubes")
    code = "from opwright.cli import main; main(['verify', '--random', '0']); import cubes; print(cubes.__all__)"
    assert python(code, cwd=tmp_path / "cubes").endswith("1 passed, 0 failed\n['cube']\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((CUBE, {}), "cannot read cube.wgsl"),
        ((CUBE, {"../cube.wgsl": ""}), "a source is NAME.wgsl"),
        ((CUBE, {"cube.wgsl": b""}), "must be its text"),
        ((CUBE, {"cube.wgsl": "fn apply() {}"}, {"cub": abs}), "did you mean 'cube'"),
        (({"ops": [CUBE["ops"][0] | {"launches": [{"kernel": "tube"}]}]},), r'kernel .tube.\n +"launches"'),
        ((CUBE, {"cube.wgsl": "fn apply() {}"}, {"cube": 3}), "must be a function"),
        ((CUBE | {"ops": [CUBE["ops"][0] | {"form": "rowwise"}]},), "unknown name 'width'"),
        (({"ops": 3},), "not of type 'array'"),
        (({"ops": {1, 2}},), "what JSON can hold"),
        (("{,}",), "schema:1:2"),
        (({"ops": [{"name": "save", "composite": "ones(1)", "outputs": [{"name": "y"}]}]},), "method of the library"),
    ],
)
def test_a_mistake_in_a_definition_is_named(arguments, message):
    with pytest.raises(ow.OpwrightError, match=message):
        ow.define(*arguments)


@pytest.mark.both_runtimes
def test_a_compiler_error_names_the_line_and_the_types():
    lib = cube("y = x * f32(twice(1.0, WORKGROUP)); }\nfn twice(a: f32, n: i32) -> i32 { return 2 * n;")
    with pytest.raises(KernelError, match=r"cube\.wgsl:2: .*argument 2 .*twice.*i32.*u32"):
        lib.cube(ow.tensor([1.0]))


def test_a_wrong_gradient_is_reported_as_one_with_its_true_values(capsys):
    samples = [{"x": {"values": [2]}}]
    check, message = failure(cube(gradients={"x": "6 * x * x * grad_y"}, samples=samples), capsys)
    found, wanted = map(float, re.search(r"is (\S+) and should be (\S+)", message).groups())
    assert check == "gradients"
    assert_close(found, 2 * wanted)


def test_a_gradient_that_loses_the_earlier_one_is_told_so(capsys):
    lib = cube(gradients={"x": "3 * x * x * grad_y * (1 if accumulated(x) is None else 1)"})
    assert "right alone, but was wrong when it was added" in failure(lib, capsys)[1]


def test_a_gradient_that_is_wrong_only_far_along_an_axis(capsys):
    lib = cube(gradients={"x": "3 * x * x * grad_y * (arange(numel(x)) != 200)"})
    assert failure(lib, capsys)[0] == "long"


def test_a_backward_op_needs_no_samples_if_finite_differences_reach_it(capsys):
    def with_slope(formula, gradient="grad_y * slope(x)"):
        slope = {"name": "slope", "internal": True, "inputs": CUBE["ops"][0]["inputs"], "outputs": [{"name": "y"}]}
        return cube(gradients={"x": gradient}, others=[slope | {"composite": formula}])

    with_slope("3 * x * x").verify("slope")
    with pytest.raises(AssertionError, match=r"slope: through cube .*should be"):
        with_slope("2 * x * x").verify("slope")
    with pytest.raises(AssertionError, match="no samples, and no gradient that is checked calls it"):
        with_slope("3 * x * x", "3 * x * x * grad_y").verify("slope")


def test_a_straight_through_gradient_is_generated_and_checked():
    fields = {"body": "y = floor(x);", "reference": lambda x: np.floor(x), "straight_through": {"x": "y"}}
    lib, x = cube(**fields, gradients={}), leaf([1.5])
    (5 * lib.cube(x)).sum().backward()
    assert x.grad.tolist() == [5]
    lib.verify(case={"x": [5]})
    with pytest.raises(AssertionError, match="the gradient of x"):
        cube(**fields, gradients={"x": "0 * grad_y"}).verify(case={"x": [5]})


def test_an_entry_drops_a_sample_of_its_form():
    def defined(unwanted):
        forms = {"sampled": {"samples": [{"x": {"values": [-1]}}, {"x": {"values": [4]}}]}}
        op = CUBE["ops"][0] | {"form": "sampled", "samples": [], "gradients": {}, "without_samples": unwanted}
        source = {"cube.wgsl": "fn apply() { y = abs(x); }"}
        return ow.define(CUBE | {"forms": forms, "ops": [op]}, source, {"cube": lambda x: x})

    with pytest.raises(AssertionError, match="should be -1"):
        defined([]).verify(random=0)
    defined([{"x": {"values": [-1]}}]).verify(random=0)
    with pytest.raises(ArgumentError, match="no sample of its forms"):
        defined([{"x": [7]}])


def row_sums(source, sample):
    kernel = {"name": "sums", "source": "sums.wgsl", "workgroup": 64, "bindings": {"x": "read", "y": "write"}}
    op = {
        "name": "sums",
        "kernels": [kernel | {"push": {"width": "u32"}}],
        "inputs": [{"name": "x", "dtype": "float32", "shape": ["batch", "rows", "width"]}],
        "outputs": [{"name": "y", "shape": ["batch", "rows"], "dtype": "float32"}],
        "launches": [{"kernel": "sums", "groups": "batch * rows"}],
        "samples": [{"x": sample}],
    }
    return ow.define({"ops": [op]}, {"sums.wgsl": source}, {"sums": lambda x: x.sum(-1)})


SUMS = """
var<workgroup> parts: array<f32, 64>;
fn run(group: u32, lane: u32) {
    var sum = 0.0;
    for (var i = lane; i < params.width; i += 64u) { sum += load_x(group * params.width + i); }
    parts[lane] = sum;
    workgroupBarrier();
    if (lane == 0u) {
        for (var i = 1u; i < 64u; i++) { sum += parts[i]; }
        store_y(group, sum);
    }
}
"""


@pytest.mark.parametrize("sample", [[1, 1, 60], [2, 3, 60]])
def test_a_missing_barrier_has_a_message_and_a_line_that_fails(sample, capsys):
    row_sums(SUMS, sample).verify(random=0)
    capsys.readouterr()
    message = failure(row_sums(SUMS.replace("workgroupBarrier();", ""), sample), capsys)[1]
    assert "should be" in message or "Look for a race" in message  # which check meets it first is up to the race


def test_repeated_calls_expose_a_result_that_depends_on_the_call_before():
    (subject,) = row_sums(SUMS.replace("workgroupBarrier();", ""), [1, 1, 60])._subjects(())
    (trial,) = trials(subject, "repeats")
    with pytest.raises(AssertionError, match="changes from one call to the next"):
        trial.run(trial.spec)


def test_a_fault_past_256_rows_is_found_in_a_tensor_of_rank_3(capsys):
    source = SUMS.replace("load_x(group *", "load_x(group % 256u *")
    check, message = failure(row_sums(source, [2, 3, 5]), capsys)
    shape = eval(re.search(r'case: {"x": (.*)}', message)[1])
    assert (check, 256 < math.prod(shape) < 300) == ("long", True), message


def test_the_readmes_example(tmp_path):
    code = re.search(r"## An op of your own.*?```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "example.py").write_text(code[1].replace("lib.verify()", "lib.verify(random=0)"), "utf-8")
    done = run(sys.executable, "example.py", cwd=tmp_path)
    assert done.stdout.endswith("1 passed, 0 failed\n"), done.stdout + done.stderr
    assert "def softsign(x):" in (tmp_path / "my-ops/my_ops/references/defined.py").read_text("utf-8")


def test_show_gives_the_place_of_what_a_form_adds(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, text = command("show", "tanh")
    file, line = re.search(r"(\S+):(\d+) +map: true", text).groups()
    assert (status, '"map": true' in (ROOT / file).read_text("utf-8").splitlines()[int(line) - 1]) == (0, True)


def test_show_prints_a_whole_shader(capsys):
    cube().show("cube", wgsl=True, case={"x": {"shape": [4], "dtype": "float16"}})
    text = capsys.readouterr().out
    assert [part in text for part in ("y = x * x * x;", "fn entry_point", "fn unpack_float16")] == [True] * 3


def test_bench_has_a_row_for_each_variant_and_candidate(command, capsys, tmp_path, monkeypatch):
    variants = [{"name": "odd", "needs": "numel(x) % 2"}, {"name": "even", "when": "False"}, {"name": "usual"}]
    cube(variants=variants).bench("cube", {"x": [4]})
    ways = re.findall(r"[\d.]+ GB/s +\d+  (.*)", capsys.readouterr().out)
    assert ways == ["as it runs", "variant even", "variant usual", "backward, as it runs"]
    monkeypatch.chdir(tmp_path)
    status, text = command("bench", "rms_norm", "--case", '{"input": [2, 8], "normalized_shape": 8}')
    assert (status, "Serial(" in text, "Shared(" in text, text.count("(chosen)")) == (0, True, True, 1), text
    assert command("bench", "rms_norm", "--case", '{"inpt": [2]}')[0] == 2


def test_codegen_proposes_the_next_free_id(pack, command):
    pack.schema["retired_kernel_ids"] = [7]
    for kernel in pack.schema["kernels"]:
        del kernel["id"]
    pack.save()
    assert re.findall(r"'id' is missing; the next free ID is (\d+)", command("codegen")[1]) == ["8", "9"]
