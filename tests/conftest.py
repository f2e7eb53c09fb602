import os

import pytest
from support import Pack

from opwright.cli import main
from opwright.gen.scaffolding import create_pack
from opwright.runtime.dynamic import manual_seed

os.environ["OPWRIGHT_CACHE"] = os.devnull  # a developer's tuning must not change which kernels the tests run


@pytest.fixture(autouse=True)
def seeded(request):
    """A layer's starting weights must not depend on luck, or on which tests ran before."""
    manual_seed(0)
    if request.node.get_closest_marker("peer"):
        import torch

        torch.manual_seed(0)


@pytest.fixture
def pack(tmp_path, monkeypatch):
    """A new op pack, which is also the working folder."""
    root = create_pack(tmp_path / "demo-pack").root
    monkeypatch.chdir(root)
    return Pack(root)


@pytest.fixture
def command(capsys):
    """Runs `opwright` in this process. Returns its exit status and all that it printed."""

    def call(*arguments):
        capsys.readouterr()
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return call
