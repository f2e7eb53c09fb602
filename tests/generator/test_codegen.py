"""`opwright codegen`: what it writes, and what `--check` catches."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from support import ROOT, opwright, snapshot

from opwright._version import VERSION
from opwright.gen import files, project
from opwright.gen.load import json_schema_text
from opwright.gen.pipeline import built_in_schema, generate
from opwright.gen.render import BANNER
from opwright.gen.vocabulary import FUNCTIONS, OPERATORS


def test_the_committed_code_is_what_the_schema_gives():
    own = project.require(ROOT)
    changes = files.compare(own, generate(own))
    assert not changes, "".join(change.diff(own.relative(change.path)) for change in changes)


def test_the_generator_runs_without_generated_code_and_gives_the_same_bytes_under_any_hash_seed(tmp_path):
    site = tmp_path / "site/opwright"
    for folder in ("src", "schema", "kernels", "docs"):
        shutil.copytree(ROOT / folder, tmp_path / "project" / folder)
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "project")
    shutil.copytree(ROOT / "src", site, ignore=shutil.ignore_patterns("generated", "runtime"))
    for name, folder in (("gen", "tool/gen"), ("schema", "schema"), ("kernels", "kernels")):
        shutil.copytree(ROOT / folder, site / name)
    for seed in ("1", "2"):
        shutil.rmtree(tmp_path / "project/src/generated")
        done = opwright(
            "codegen", cwd=tmp_path / "project", PYTHONPATH=str(site.parent), PYTHONHASHSEED=seed, LC_ALL="C"
        )
        assert done.returncode == 0, done.stderr
        assert snapshot(tmp_path / "project/src/generated") == snapshot(ROOT / "src/generated")


def test_neither_the_generator_nor_the_runtime_names_an_op():
    ops = built_in_schema().ops
    python_words = {name.strip("_") for name in OPERATORS} | {function.python for function in FUNCTIONS.values()}
    language_words = {*FUNCTIONS, "empty", "view", "where", "round"} | {op.role for op in ops}
    names = {op.name for op in ops} - python_words - language_words
    for path in [*ROOT.glob("src/runtime/**/*.py"), *ROOT.glob("tool/gen/*.py")]:
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        assert not names & {node.value for node in nodes if isinstance(node, ast.Constant)}, path
        assert not any("generated" in (node.module or "") for node in nodes if isinstance(node, ast.ImportFrom)), path
    for path in ROOT.glob("tool/gen/templates/*"):
        assert not names & set(re.findall(r"[\"'](\w+)[\"']", path.read_text("utf-8"))), path


def test_the_json_schema_is_valid_and_describes_every_field():
    schema = json.loads(json_schema_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    for owner in (schema, *schema["$defs"].values()):
        for name, field in owner.get("properties", {}).items():
            assert "description" in field or "/properties/" in field["$ref"], name


def test_each_file_opens_with_a_banner_whose_hash_follows_its_entries(pack, command):
    def banners():
        paths = [*pack.generated.glob("*.py"), pack.root / "docs/ops.md"]
        return {path.name: path.read_text("utf-8").splitlines()[:3] for path in paths}

    before = banners()
    for warning, versions, digest in before.values():
        assert "DO NOT EDIT" in warning
        assert f"Schema demo_pack 0.1.0, generator {VERSION}" in versions
        assert re.search(r"SHA-256.*: [0-9a-f]{64}\b", digest)
    pack.op["rules"][0]["message"] = "another message"
    pack.save()
    command("codegen")
    assert banners()["ops_ops.py"] != before["ops_ops.py"]
    assert banners()["kernels.py"] == before["kernels.py"]


def edit_by_hand(pack):
    with (pack.root / "docs/ops.md").open("a") as file:
        file.write("mine")


def stale(pack):
    pack.op["attributes"][0]["default"] = 2.0
    pack.save()


@pytest.mark.parametrize(
    ("spoil", "kind", "line"),
    [
        (stale, "ops_ops.py: stale", "+def swish(x: Tensor, k: float = 2.0"),
        (lambda pack: (pack.generated / "records.py").unlink(), "records.py: missing", "--- /dev/null"),
        (edit_by_hand, "ops.md: edited by hand", "-mine"),
        (
            lambda pack: shutil.copy(pack.generated / "ops.py", pack.generated / "old.py"),
            "old.py: orphaned",
            "+++ /dev/null",
        ),
    ],
)
def test_check_prints_a_diff_and_codegen_mends_it(pack, command, spoil, kind, line):
    assert command("codegen", "--check")[0] == 0
    spoil(pack)
    spoiled = snapshot(pack.root)
    status, output = command("codegen", "--check")
    assert (status, kind in output, f"\n{line}" in f"\n{output}") == (1, True, True)
    assert snapshot(pack.root) == spoiled
    assert (command("codegen")[0], command("codegen", "--check")[0]) == (0, 0)


def test_a_file_that_the_generator_did_not_write_is_reported_but_kept(pack, command):
    (pack.generated / "mine.py").write_text("x = 1\n")
    assert "left alone" in command("codegen")[1]
    assert command("codegen", "--check")[0] == 1
    assert (pack.generated / "mine.py").exists()


@pytest.mark.parametrize(
    ("setting", "moved", "file"),
    [
        ('docs = "docs/ops.md"', 'docs = "README.md"', "README.md"),
        ('output = "demo_pack/generated"', 'output = "demo_pack"', "demo_pack/__init__.py"),
    ],
)
def test_a_file_that_the_generator_did_not_write_is_never_overwritten(pack, command, setting, moved, file):
    settings = pack.root / "pyproject.toml"
    settings.write_text(settings.read_text().replace(setting, moved))
    with (pack.root / file).open("a") as mine:  # quoting the banner does not make a file the generator's
        mine.write(f"# {BANNER}\n")
    before = snapshot(pack.root)
    status, output = command("codegen")
    assert (status, f"would overwrite {file}" in output, snapshot(pack.root)) == (2, True, before)


def test_no_wrapper_is_long():
    for path in ROOT.glob("src/generated/ops_*.py"):
        for node in ast.parse(path.read_text("utf-8")).body:
            if isinstance(node, ast.FunctionDef):
                assert node.end_lineno - node.body[0].end_lineno <= 150, node.name


def test_only_files_that_change_are_written(pack, command):
    for path in pack.generated.glob("*.py"):
        os.utime(path, (1, 1))
    pack.kernel["workgroup"] = 64
    pack.save()
    command("codegen")
    assert {path.name for path in pack.generated.glob("*.py") if path.stat().st_mtime != 1} == {
        "kernels.py",
        "ops_ops.py",
    }


def test_a_write_that_fails_midway_changes_nothing(pack, command, monkeypatch):
    stale(pack)
    before, replace = snapshot(pack.root), Path.replace

    def full_disk(path, target):
        if target.name == "ops_ops.py":
            raise OSError(28, "No space left on device")
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    status, output = command("codegen")
    assert (status, "No space left" in output, snapshot(pack.root)) == (2, True, before)


def test_watch_regenerates_and_survives_a_mistake(pack):
    arguments = [sys.executable, "-m", "opwright", "codegen", "--watch"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as watcher:

        def round_of_output():
            return "".join(iter(lambda: "" if "watching" in (line := watcher.stdout.readline()) else line, ""))

        def put(text):
            (pack.root / "next").write_text(text)
            (pack.root / "next").replace(pack.schema_file)

        try:
            assert "up to date" in round_of_output()
            put("{")
            assert "not JSON" in round_of_output()
            put(json.dumps(pack.schema).replace("must be finite", "must be a number"))
            assert "wrote demo_pack/generated/ops_ops.py" in round_of_output()
        finally:
            watcher.kill()


def test_outside_a_project_it_says_how_to_start_one(tmp_path, command, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, output = command("codegen")
    assert (status, "opwright new" in output) == (2, True)


def test_an_op_may_declare_its_kernels(pack, command):
    before = snapshot(pack.generated)
    pack.op["kernels"] = pack.schema.pop("kernels")
    pack.save()
    assert command("codegen")[0] == 0
    assert snapshot(pack.generated) == before
    pack.kernel["workgroop"] = 64
    pack.save()
    status, printed = command("codegen")
    assert (status, printed.count("error:")) == (2, 1)
    assert f"{pack.place_of(json.dumps('workgroop'))}: error: op 'swish'" in printed
