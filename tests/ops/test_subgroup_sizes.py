"""The variants that use subgroups, at the other sizes that lavapipe can be given."""

import sys

import pytest
from support import ROOT, opwright, run

from opwright.runtime.device import current

pytestmark = pytest.mark.sweep


@pytest.mark.parametrize("size", [4, 16])
def test_subgroup_variants(size):
    if "llvmpipe" not in current().adapter.name or not current().facts.subgroups:
        pytest.skip("only lavapipe's subgroup size can be set")
    width = {"LP_NATIVE_VECTOR_WIDTH": str(32 * size)}
    assert f"{32 * size} bits" in opwright("info", **width).stdout
    files = "tests/ops/test_schema_ops.py", "tests/ops/test_long_lines.py"
    chosen = ("-k", "(test_variant or long_rows) and subgroup", *files)
    done = run(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *chosen, cwd=ROOT, **width)
    assert done.returncode == 0, done.stdout
