"""The examples in PyTorch's style reach their targets under PyTorch too. `make examples` runs them under opwright."""

import re

import pytest
from support import ROOT, python

pytestmark = pytest.mark.peer


@pytest.mark.parametrize("name", ["gpt", "diffusion", "ppo"])
def test_only_the_imports_differ(name, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    source = (ROOT / "examples" / "pytorch_style" / f"{name}.py").read_text()
    theirs = re.sub(r"(?m)^(import|from) opwright", r"\1 torch", source)
    assert theirs.count("opwright") == 1  # in its docstring
    assert "the target is" in python(theirs)
