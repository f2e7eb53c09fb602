"""The host side of the ops that carry a state along a sequence."""

from __future__ import annotations

from opwright.generated import ops
from opwright.generated.tensor import Tensor
from opwright.plans import sequences as plans

_FORGET = -1e4


def forgetting(g: Tensor, examples: Tensor | None) -> Tensor:
    """The logarithms of decays, `[batch, tokens, heads]`, with which an example's first token finds an empty state."""
    if examples is None or not g.shape[1]:
        return g
    return g.masked_fill((examples != ops.cat([examples[:, :1], examples[:, :-1]], 1)).unsqueeze(2), _FORGET)


def delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor | None, scale: float
) -> tuple[Tensor, Tensor]:
    if q.shape[1] <= plans.DELTA_TOKENS:
        return ops.delta_segment(q, k, v, g, beta, scale, state)
    outputs = []
    for part in zip(*(ops.split(x, plans.DELTA_TOKENS, 1) for x in (q, k, v, g, beta)), strict=True):
        output, state = ops.delta_segment(part[0], part[1], part[2], part[3], part[4], scale, state)
        outputs.append(output)
    assert state is not None
    return ops.cat(outputs, 1), state


def delta_gradients(found: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
    """What `delta_backward` gives, with its terms summed."""
    of_q, of_k, of_v, g_terms, beta_terms, of_state = found
    return of_q, of_k, of_v, ops.sum(g_terms, -1), ops.sum(beta_terms, -1), of_state


def conv_gradients(found: tuple[Tensor, ...]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """For x, the weight, the bias and the state, from what `causal_conv1d_backward` gives."""
    of_x, of_state, shares = found
    sums = ops.sum(shares, 0)
    return of_x, sums[:-1].mT, sums[-1], of_state
