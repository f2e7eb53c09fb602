"""PyTorch's ways to make, convert and place tensors, and to set the modes of a loop."""

import numpy as np
import pytest
from twins import agree

import opwright as ow

pytestmark = pytest.mark.peer


def modes(t, x):
    seen = []
    with t.inference_mode():
        seen.append((x * 2).requires_grad)
    with t.set_grad_enabled(False):
        seen.append(t.is_grad_enabled())
        with t.set_grad_enabled(True):
            seen.append(t.is_grad_enabled())
    t.set_grad_enabled(False)
    seen.append(t.is_grad_enabled())
    t.set_grad_enabled(True)
    decorated = t.set_grad_enabled(False)(t.is_grad_enabled)
    return seen, t.is_grad_enabled(), decorated(), t.inference_mode()(t.is_grad_enabled)()


def scaled_step(t, x):
    weight = t.nn.Parameter(x.detach().clone())
    optimizer, scaler = t.optim.SGD([weight], lr=0.1), t.amp.GradScaler("cpu")
    with t.amp.autocast(device_type="cpu", dtype=t.bfloat16, enabled=False):
        loss = (weight * weight).sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    return weight.detach()


def own_optimizer(t, x):
    class Averaged(t.optim.Optimizer):
        @t.no_grad()
        def step(self):
            for p in self.param_groups[0]["params"]:
                state = self.state[p]
                if not state:
                    state.update(step=t.zeros(()), total=t.zeros_like(p), rate=0.5, rows=t.ones(7))
                state["step"] += 1
                state["total"] += p.grad
                p.sub_(state["total"] / state["step"], alpha=state["rate"])

    def closure():
        loss = (weight * weight).sum()
        loss.backward()
        return loss.detach()

    weight = t.nn.Parameter(x.detach().clone())
    first, optimizer = t.optim.Adam([weight], fused=False).step(closure), Averaged([weight], {})
    for _ in range(2):
        optimizer.step()
        optimizer.load_state_dict(optimizer.state_dict())
    return first, weight.detach(), optimizer.state[weight]


def checkpointed(t, x):
    __import__(f"{t.__name__}.utils.checkpoint")
    return t.utils.checkpoint.checkpoint(t.tanh, x, use_reentrant=False)


def limits(t, x):
    floats = [t.finfo(dtype) for dtype in (t.float, t.half, t.bfloat16)]
    return [(one.bits, one.eps, one.min, one.max, one.tiny) for one in floats], t.iinfo(t.int).min, t.inf, t.pi


PROGRAMS = [
    lambda t, x: (x.float(), x.long(), x.int(), x.bool(), x.detach().half(), x.detach().bfloat16()),
    lambda t, x: (x.to(t.long), x.to(dtype=t.bool), x.to(x > 0), x.to("cpu", t.int), x.to(x.device), x.type(t.long)),
    lambda t, x: (x.cpu(), x.to(device="cpu", dtype=t.float, non_blocking=True, copy=True), (x > 0).type_as(x)),
    lambda t, x: (x.new_zeros(2, 3), x.long().new_ones((2,)), x.new_full([], 2), x.new_tensor([1, 2])),
    lambda t, x: (x.view_as(x[None]), x.reshape_as(x.flatten()), x.expand_as(t.ones(2, *x.shape))),
    lambda t, x: (t.zeros_like(x, dtype=t.long, device=x.device), t.arange(3, device=t.device("cpu"))),
    lambda t, x: (t.as_tensor(x), t.as_tensor([1, 2], dtype=t.float), t.from_numpy(np.arange(3))),
    lambda t, x: (t.Tensor([1, 2]), t.LongTensor([[3]]), t.BoolTensor([1, 0]), tuple(t.FloatTensor(2, 3).shape)),
    lambda t, x: (t.is_tensor(x), t.is_tensor(1), t.numel(x), x.nelement(), x.is_floating_point(), x.element_size()),
    lambda t, x: (t.tensor([x.detach().sum(), t.tensor(2.0)]), x.shape == t.Size(x.shape)),
    modes,
    scaled_step,
    own_optimizer,
    checkpointed,
    limits,
]


@pytest.mark.parametrize("shape", ["ab", "", "a0"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_gives_what_pytorch_does(program, shape):
    agree(program, shape)


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16", "int32", "bool"])
def test_tensors_pass_between_the_libraries(name):
    import torch

    theirs = (torch.randn(3, 4, requires_grad=True, generator=torch.manual_seed(0)) * 9).to(getattr(torch, name)).T
    ours = ow.tensor(theirs)
    assert ours.dtype is getattr(ow, name)
    assert ours.tolist() == theirs.tolist() == torch.from_dlpack(ours).tolist()
