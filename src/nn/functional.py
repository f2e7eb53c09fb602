"""PyTorch's `nn.functional`: every public op, as in `opwright.ops`."""

from opwright import _missing
from opwright.generated import *  # noqa: F403
from opwright.generated import __all__ as __all__

_missing.explain(globals())
