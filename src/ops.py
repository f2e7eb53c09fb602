"""Every public op. `docs/ops.md` describes them."""

from opwright.generated import *  # noqa: F403
from opwright.generated import __all__ as __all__
