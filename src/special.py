"""The ops that PyTorch also has in `torch.special`."""

from opwright import _missing
from opwright.generated import erf, erfinv, exp2, expm1, log1p, log_softmax, logit, logsumexp, softmax, xlogy
from opwright.generated import sigmoid as expit

__all__ = ["erf", "erfinv", "exp2", "expit", "expm1", "log1p", "log_softmax", "logit", "logsumexp", "softmax", "xlogy"]

_missing.explain(globals())
