"""Schemas as people save them, and text that must stay text."""

import ast
import json
import sys

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support import python, run

from opwright.gen import project
from opwright.gen.pipeline import generate

HOSTILE = 'θ "q" \\ \\N {{ x }} {% y %} {z} """ \'\'\' \n import os # \r\x00\u2028\u202e\ud800 \\'


def reordered(value):
    if isinstance(value, dict):
        return {key: reordered(value[key]) for key in reversed(value)}
    return [reordered(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize(
    "save",
    [
        lambda schema: json.dumps(schema, ensure_ascii=False).encode("utf-8-sig"),
        lambda schema: json.dumps(schema, ensure_ascii=False, indent=2).replace("\n", "\r\n").encode(),
        lambda schema: json.dumps(schema, ensure_ascii=False, indent="\t").encode("utf-16"),
        lambda schema: json.dumps(schema, ensure_ascii=False).encode("utf-16-be"),
        lambda schema: json.dumps(reordered(schema)).encode(),
    ],
    ids=["mark", "crlf", "utf-16 with tabs", "utf-16 without a mark", "key order"],
)
def test_how_a_schema_was_saved_changes_nothing(pack, command, save):
    pack.op["doc"] = "Größe, 旋转 and 🙂."
    pack.save()
    command("codegen")
    assert pack.op["doc"] in (pack.generated / "ops_ops.py").read_text("utf-8")
    pack.schema_file.write_bytes(save(pack.schema))
    assert command("codegen", "--check")[0] == 0


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'{\n  // note\n  "format": 1}', "2:3: error: JSON has no comments"),
        (b'{"a": "//",\n /* x\n */ "format": 1}', "2:2: error: JSON has no comments"),
        (b'{"ops": [\n  1,\n]}', "2:4: error: JSON allows no comma before ']'"),
        (b'{"name": "a",\n "n\\u0061me": "b"}', '2:2: error: duplicate key "n\\u0061me"; it first stands on line 1'),
        (b'{\n"format": NaN}', "2:11: error: NaN is not a finite number"),
        (b'{"format": ' + b"9" * 5000 + b"}", "1:12: error: 99"),
        (b'{\n"doc": "caf\xe9"}', "2:1: error: the file is not UTF-8"),
        (b'{"format": 1\n "name": 2}', "2:2: error: not JSON: Expecting ',' delimiter"),
        (b"", "1:1: error: the file is empty"),
        (b"[]", "1:1: error: a schema is a JSON object"),
        (b"[" * 1_000_000, "1:33: error: values nest deeper than 32 levels"),
        (b" " * (17 << 20), "1:1: error: the file is larger than 16 MiB"),
    ],
    ids=lambda value: value[12:40] if isinstance(value, str) else "",
)
def test_what_json_does_not_allow_gets_its_line(pack, command, data, message):
    pack.schema_file.write_bytes(data)
    status, output = command("codegen")
    assert (status, f"schema/ops.json:{message}" in output) == (2, True), output


def test_hostile_text_reaches_the_user_as_text_and_the_code_passes_ruff(pack, command):
    pack.op["doc"] = pack.op["attributes"][0]["doc"] = pack.op["rules"][0]["message"] = HOSTILE * 4
    pack.save()
    assert command("codegen")[0] == 0
    code = """
import demo_pack, opwright
try:
    demo_pack.swish(opwright.tensor([1.0]), 1e999)
except ValueError as error:
    print(ascii(error.args[0]))
"""
    assert ast.literal_eval(python(code)) == f"swish: {HOSTILE * 4} (k=inf)"
    linted = run(sys.executable, "-m", "ruff", "check", "--no-cache", "--select", "E,W,F,I,B", ".")
    assert linted.returncode == 0, linted.stdout


def outline(source):
    """A module's tree, with its strings taken out."""
    tree = ast.parse(source)
    strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    values = [node.value for node in strings]
    for node in strings:
        node.value = ""
    return ast.dump(tree), values


@settings(derandomize=True, database=None, max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from([*'"\\\n{}()[],#', '"""', " if ", " = ", "word "]) | st.text(max_size=9), max_size=70).map(
        "".join
    )
)
@example("\\" * 300)
def test_no_text_changes_the_code_around_it(pack, text):
    pack.op["doc"] = pack.op["attributes"][0]["doc"] = pack.op["rules"][0]["message"] = pack.kernel["status"] = (
        text + "."
    )
    pack.save()
    generated = generate(project.require(pack.root))
    tree, strings = outline(generated[pack.generated / "ops_ops.py"])
    assert tree == outline((pack.generated / "ops_ops.py").read_text("utf-8"))[0]
    assert text + "." in strings
    assert text + "." in outline(generated[pack.generated / "kernels.py"])[1]
