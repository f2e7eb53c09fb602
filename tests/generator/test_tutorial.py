"""Builds the files of docs/tutorial.md, in order, and runs them."""

import json
import re

import pytest
from support import ROOT, opwright, python


@pytest.mark.parametrize(
    "checked",
    [
        pytest.param(["softsign_backward", "--random", "0"], id="quickly"),
        pytest.param(["--random", "0"], id="every op", marks=pytest.mark.sweep),
        pytest.param(["squared_relu", "--case", '{"x": [12, 20], "w": [20, 16]}'], id="units", marks=pytest.mark.units),
    ],
)
def test_the_tutorial_works_as_written(tmp_path, checked):
    text = (ROOT / "docs/tutorial.md").read_text("utf-8")
    assert opwright("new", "my-ops", cwd=tmp_path).returncode == 0
    root = tmp_path / "my-ops"
    steps = re.findall(r"(Create|Add to) `([^`]+)`[^`]*?:\n\n```\w+\n(.*?)```", text, re.DOTALL)
    assert len(steps) == 9
    for action, name, content in steps:
        path = root / name
        if action == "Add to":
            schema = json.loads(path.read_text("utf-8"))
            content = json.dumps(schema | {key: schema[key] + items for key, items in json.loads(content).items()})
        path.parent.mkdir(exist_ok=True)
        path.write_text(content, "utf-8")
    for arguments in (["codegen"], ["verify", *checked]):
        done = opwright(*arguments, cwd=root)
        assert done.returncode == 0, done.stdout + done.stderr
    program, output = re.search(r"```python\n(import opwright.*?)```\n\n```text\n(.*?)```", text, re.DOTALL).groups()
    assert python(program, cwd=root) == output
