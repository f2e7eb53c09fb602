"""GPU ops for opwright. docs/ops.md describes them."""

from .generated import *  # noqa: F403
from .generated import __all__ as __all__
