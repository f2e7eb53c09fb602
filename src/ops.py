"""Every public op. `docs/ops.md` describes them."""

from opwright import _missing
from opwright.generated import *  # noqa: F403
from opwright.generated import __all__ as __all__

_missing.explain(globals())
