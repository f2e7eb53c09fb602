"""Helpers that several test files use."""

import gc
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import opwright as ow

ROOT = Path(__file__).parent.parent
TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 48,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "initializer_range": 0.1,
}

# Kernels whose samples take more than WebGPU's 8 bindings. The callers of the first three then pass fewer tensors or
# take another route, and docs/adapters.md names the others.
BINDINGS = {
    "adamw_step": 12,
    "gemm_units": 11,
    "grouped_units": 11,
    "causal_conv_backward": 9,
    "delta_reverse": 11,
}


def is_a_stated_limit(message, extra=0):
    """Whether an error is about one of those, if the adapter adds `extra` bindings of its own."""
    found = re.search(r"(\w+): its tensors take (\d+) bindings", message)
    return bool(found) and int(found[2]) - extra <= BINDINGS.get(found[1], 8)


def integers(*shape):
    """Small whole numbers as floats, whose sums are exact."""
    return np.random.default_rng(0).integers(-3, 4, size=shape).astype(np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def among_nans(values, offset, dtype=ow.float32):
    """A view whose neighbours in memory spoil any result that reads them."""
    padded = np.pad(values.ravel(), (offset, 5), constant_values=np.nan)
    return ow.tensor(padded).to(dtype)[offset:-5].view(*values.shape)


def allocated():
    """The device's bytes in use, once garbage that earlier tests left can no longer change them."""
    gc.collect()
    return ow.memory_stats().allocated


def leaf(values):
    return ow.tensor(values, ow.float32, requires_grad=True)


def token_batch(seed, shape=(2, 12)):
    """Ids and targets for TINY_LLAMA."""
    return np.random.default_rng(seed).integers(TINY_LLAMA["vocab_size"], size=(2, *shape))


def assert_close(actual, expected, tolerance=1e-5):
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def run(*command, cwd=None, **environment):
    """Run a program, with some environment variables changed, and capture its output."""
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1", **environment}
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 360}  # before pytest's limit would orphan it
    return subprocess.run(list(map(str, command)), cwd=cwd, env=env, check=False, **options)


def python(code, cwd=None, **environment):
    """Run code in a new interpreter, which must succeed, and return what it printed."""
    done = run(sys.executable, "-c", code, cwd=cwd, **environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


def opwright(*arguments, cwd=None, **environment):
    return run(sys.executable, "-m", "opwright", *arguments, cwd=cwd, **environment)


def metrics(folder):
    """The whole lines of a run's metrics.jsonl."""
    path = Path(folder) / "metrics.jsonl"
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def wait_for_steps(process, folder, count):
    while len(metrics(folder)) < count:
        assert process.poll() is None
        time.sleep(0.01)


def git(folder, *arguments):
    done = run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *arguments, cwd=folder)
    assert done.returncode == 0, done.stderr


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Pack:
    """A fresh op pack, to edit and regenerate."""

    def __init__(self, root):
        self.root = root
        self.schema_file = root / "schema/ops.json"
        self.kernel_file = root / "demo_pack/kernels/activation/swish.wgsl"
        self.generated = root / "demo_pack/generated"
        self.schema = json.loads(self.schema_file.read_text("utf-8"))
        self.op, self.kernel = self.schema["ops"][0], self.schema["kernels"][0]

    def save(self):
        self.schema_file.write_text(json.dumps(self.schema, indent=2), "utf-8")

    def edit_kernel(self, old, new):
        text = self.kernel_file.read_text("utf-8")
        assert old in text
        self.kernel_file.write_text(text.replace(old, new), "utf-8")

    def place_of(self, text):
        """`file:line:column` of the first place where this text stands in the schema."""
        before, found, _ = self.schema_file.read_text("utf-8").partition(text)
        assert found
        return f"schema/ops.json:{before.count(chr(10)) + 1}:{len(before.rpartition(chr(10))[2]) + 1}"
