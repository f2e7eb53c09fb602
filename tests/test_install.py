"""Each way of installing gives a working command outside the checkout."""

import json
import re
import shutil
import sys
import tomllib

import pytest
from support import ROOT, git, run
from tokenizer_cases import CHAT_ML, write_model

import opwright as ow

pytestmark = pytest.mark.install


def succeed(*command, cwd=None, **environment):
    done = run(*command, cwd=cwd, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(tmp_path):
    """A copy of the project, and the programs of an empty environment."""
    source, programs = tmp_path / "source", tmp_path / "environment/bin"
    shutil.copytree(ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__"))
    succeed(sys.executable, "-m", "venv", programs.parent)
    return source, programs


@pytest.mark.parametrize("versions", ["newest", "oldest"])
def test_the_hf_extra_is_enough_to_fine_tune_sample_and_merge(tmp_path, versions):
    source, programs = new_environment(tmp_path)
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    needed = [*project["dependencies"], *project["optional-dependencies"]["hf"]]
    oldest = ["==".join(re.fullmatch(r"(.+)>=(.+),<.+", requirement).groups()) for requirement in needed]
    succeed(programs / "pip", "install", f"{source}[hf]", *oldest * (versions == "oldest"))
    shutil.rmtree(source)

    # The model comes through the hub's client, from a cache that is laid out here.
    cached, commit = tmp_path / "cache/models--tiny--llama", "0" * 40
    ow.manual_seed(0)
    write_model(cached / "snapshots" / commit, settings={"tokenizer_class": "GPT2Tokenizer", "chat_template": CHAT_ML})
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    turns = [{"role": "user", "content": "why?"}, {"role": "assistant", "content": "the é"}]
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": turns}))

    def opwright(line):
        return succeed(
            programs / "opwright", *line.split(), cwd=tmp_path, HF_HUB_CACHE=str(cached.parent), HF_HUB_OFFLINE="1"
        )

    opwright("finetune tiny/llama --data chats.jsonl --lora 8 --steps 60 --lr 0.02 --out mine")
    opwright("merge mine --out merged")
    for model in ("mine", "merged"):
        assert opwright(f"sample {model} --chat --prompt why?") == "the é\n"
    if versions == "oldest":
        assert "Held-out loss" in opwright("train --steps 2")
        opwright("new my-ops")
        succeed(programs / "opwright", "verify", cwd=tmp_path / "my-ops")


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_trains_and_builds_packs(tmp_path, way):
    source, programs = new_environment(tmp_path)
    if way == "wheel":
        succeed(programs / "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        target = next(tmp_path.glob("*.whl"))
    else:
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
