"""Recomputing changes no state, and reads what the first pass read, or raises."""

import numpy as np
import pytest
from support import TINY_LLAMA, allocated, assert_close, leaf, token_batch

import opwright as ow
from opwright import models, nn, ops
from opwright.errors import AutogradError
from opwright.nn.utils import checkpoint


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
@pytest.mark.parametrize("depth", [1, 2])
def test_batch_norm_counts_each_batch_once(wrap, depth):
    norm, x = nn.BatchNorm2d(1), leaf([[[[8, 12]]]])
    step = wrap(
        lambda: (x.__setattr__("grad", None), checkpoint(*[checkpoint] * (depth - 1), norm, x).sum().backward())
    )
    for count, mean in enumerate((1, 1.9, 2.71, 3.439), 1):
        step()
        assert_close(norm.running_mean, [mean])
        assert norm.num_batches_tracked.item() == count


def test_state_is_read_as_it_was_and_left_as_it_is():
    count, x, module = ops.zeros(2), leaf([1]), nn.Module()
    module.calls = 0

    def fn(x):
        module.calls += 1
        return x * count[1:].add_(1).clone()

    loss = checkpoint(fn, checkpoint(fn, checkpoint(fn, x)))
    loss.backward(retain_graph=True)
    loss.backward()
    assert (x.grad.item(), count.tolist(), module.calls) == (12, [0, 3], 3)


def test_a_tensor_that_the_function_keeps_has_its_gradient():
    x, penalties = leaf([1, 2]), []

    def fn(x):
        penalties.append((x * x).sum())
        return x.to("cpu") * 3

    (checkpoint(fn, x * 1).sum() + sum(penalties)).backward()
    assert x.grad.tolist() == [2 + 3, 4 + 3]


def test_a_table_that_the_first_pass_caches_is_no_difference():
    tables, x = {}, leaf([1, 1])

    def fn(x):
        if not tables:
            tables["ramp"] = ops.arange(2) + ow.tensor([1.0])
        return x * tables["ramp"] * ow.tensor([2.0])

    checkpoint(fn, x).sum().backward()
    assert x.grad.tolist() == [2, 4]


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.scale.mul_(2),
        lambda m: setattr(m, "scale", ops.ones(1) * 2),
        lambda m: setattr(m, "k", 2.0),
        lambda m: m.array.fill(2),
        lambda m: m.norm.train(),
        lambda m: m.dropout.eval(),
        lambda m: setattr(m, "training", False),
    ],
)
def test_a_change_between_the_passes_is_refused(change):
    m = nn.Module()
    m.scale, m.k, m.array, m.norm, m.dropout = ops.ones(1), 1.0, np.ones(1), nn.BatchNorm2d(1).eval(), nn.Dropout()

    def fn(x):
        x = m.dropout(m.norm(x)) * m.scale * m.k * ow.tensor(m.array)
        return x * 2 if m.training else x

    loss = checkpoint(fn, leaf([[[[8, 12]]]])).sum()
    change(m)
    with pytest.raises(AutogradError, match="computes something else"):
        loss.backward()
    assert (m.norm.running_mean.item(), m.norm.num_batches_tracked.item()) == (0, 0)


def test_a_loop_variable_that_has_moved_on_is_refused():
    x = leaf([1])
    for layer in (nn.Linear(1, 1), nn.Linear(1, 1)):
        x = checkpoint(lambda x: layer(x), x)  # noqa: B023
    with pytest.raises(AutogradError, match="from linear on"):
        x.backward()


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
def test_inputs_kept_in_bfloat16_take_half_the_memory_and_give_the_same_loss(wrap):
    ow.manual_seed(0)
    model, (ids, targets) = models.from_config(TINY_LLAMA), map(ow.tensor, token_batch(0))

    def step():
        model.zero_grad()
        loss = model.loss(ids, targets)
        loss.backward()
        return loss.detach()

    def measure(dtype):
        model.gradient_checkpointing_enable(dtype=dtype)
        step()
        before, graph = allocated(), model.model(ids)
        held = allocated() - before
        del graph
        call = wrap(step)
        return held, [call().item(), call().item()], model.model.embed_tokens.weight.grad.numpy()

    (held, losses, grad), (less, same, near) = measure(None), measure(ow.bfloat16)
    assert (held - less, same) == (2 * ids.numel() * 32 * 2, losses)
    assert 0 < np.linalg.norm(near - grad) < 0.01 * np.linalg.norm(grad)
