"""Each way of installing gives a working command outside the checkout."""

import shutil
import sys

import pytest
from support import ROOT, git, run

pytestmark = pytest.mark.install


def succeed(*command, cwd=None, **environment):
    done = run(*command, cwd=cwd, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_an_installed_copy_trains_and_builds_packs(tmp_path, way):
    source, programs = tmp_path / "source", tmp_path / "environment/bin"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__"))
    succeed(sys.executable, "-m", "venv", programs.parent)
    target = source
    if way == "wheel":
        succeed(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        target = next(tmp_path.glob("*.whl"))
    elif way == "git":
        for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            git(source, *arguments)
        target = f"git+{source.as_uri()}"
    succeed(programs / "pip", "install", target)
    shutil.rmtree(source)
    assert "Held-out loss" in succeed(programs / "opwright", "train", "--steps", 2, cwd=tmp_path)
    if way == "wheel":
        succeed(programs / "opwright", "new", "my-ops", cwd=tmp_path)
        for arguments in (["codegen", "--check"], ["verify"]):
            succeed(programs / "opwright", *arguments, cwd=tmp_path / "my-ops")
        succeed(programs / "pip", "install", tmp_path / "my-ops")
        shutil.rmtree(tmp_path / "my-ops")
        code = "import my_ops, opwright; print(my_ops.swish(opwright.tensor([0.0, 100.0])).tolist())"
        assert succeed(programs / "python", "-c", code, cwd=tmp_path) == "[0.0, 100.0]\n"
