import contextlib
import threading

import pytest
from support import allocated, assert_close, leaf, normal

import opwright as ow
from opwright import ops

pytestmark = pytest.mark.smoke


def test_gradients_accumulate_over_uses_and_over_passes():
    x = leaf([1, 2])
    (x * x + x).sum().backward()
    first = x.grad
    (3 * x).backward(ow.tensor([1.0, 10.0]))
    assert x.grad is first
    assert x.grad.tolist() == [6, 35]


def test_leaves_never_share_a_gradient():
    a, b, upstream = leaf([1, 2]), leaf([3, 4]), ow.tensor([1.0, 1.0])
    (a + b).backward(upstream)
    a.grad.zero_()
    assert b.grad.tolist() == upstream.tolist() == [1, 1]
    a.grad = b.grad = None
    ((a + b) * 2).sum().backward()
    a.grad.zero_()
    assert b.grad.tolist() == [2, 2]


def test_no_grad_records_nothing_and_is_kept_per_thread():
    x, seen = leaf([1]), []
    with ow.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        seen.append((x * 2).requires_grad)
        with ow.enable_grad():
            seen.append((x * 2).requires_grad)
    assert [*seen, ow.no_grad()(lambda: x * 2)().requires_grad, ow.is_grad_enabled()] == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_a_mode_can_be_reused_nested_and_stacked_and_lets_errors_through():
    mode = ow.no_grad()
    with contextlib.ExitStack() as stack:
        stack.enter_context(mode)
        with pytest.raises(KeyError), ow.enable_grad(), mode:
            raise KeyError
        assert not ow.is_grad_enabled()
    assert ow.is_grad_enabled()


def test_no_grad_on_a_generator_holds_only_while_it_runs():
    @ow.no_grad()
    def modes():
        yield ow.is_grad_enabled()
        yield ow.is_grad_enabled()

    assert [(inside, ow.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_saved_tensors_are_freed_by_backward_unless_the_graph_is_retained():
    x = leaf(normal(1024))
    before = allocated()
    loss = ops.silu(ops.silu(x * 2)).sum()
    assert ow.memory_stats().allocated - before == 2 * 4096 + 512
    loss.backward(retain_graph=True)
    once = x.grad.numpy()
    loss.backward()
    assert ow.memory_stats().allocated - before == 4096 + 512
    assert_close(x.grad, 2 * once)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_a_record_saves_only_what_the_wanted_gradients_need():
    x, frozen = leaf(normal(32, 32)), ow.tensor(normal(32, 32))
    before = allocated()
    y = ops.linear(x + 1, frozen)
    assert ow.memory_stats().allocated - before == 4 * y.numel()


@pytest.mark.parametrize("cheap", [ops.swiglu, lambda x: ops.rms_norm(x, 4096), lambda x: ops.layer_norm(x, 4096)])
def test_a_large_cheap_output_is_computed_again_rather_than_kept(cheap):
    x = leaf(normal(2048, 4096))
    weight = leaf(normal(1, cheap(x).shape[1], seed=1))
    before = allocated()
    y = ops.linear(cheap(x), weight)
    assert ow.memory_stats().allocated - before <= 3 * 4 * len(x)  # y, and two statistics for each row
    y.sum().backward()
    assert_close(weight.grad, cheap(x).sum(0, True), 1e-3)


@pytest.mark.parametrize("change", [lambda t: t.mul_(2), lambda t: t[1:].zero_(), lambda t: ops.neg(t, out=t)])
def test_a_saved_tensor_that_was_modified_is_an_error(change):
    other = ow.tensor([3.0, 4.0])
    y = (leaf([1, 2]) * other).sum()
    change(other)
    with pytest.raises(RuntimeError, match="mul: 'other' was modified in place"):
        y.backward()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.add_(1), "requires a gradient"),
        (lambda x: ops.neg(x, out=ops.zeros(2)), "requires a gradient"),
        (lambda x: (x * 2).backward(), "pass a gradient"),
        (lambda x: (x * 2).backward(ops.ones(3)), "shape"),
        (lambda x: x.detach().sum().backward(), "was not computed"),
    ],
)
def test_what_would_give_a_wrong_gradient_is_refused(call, message):
    with pytest.raises(ow.OpwrightError, match=message):
        call(leaf([1, 2]))


def test_an_unused_output_contributes_zeros():
    x = leaf([1, 2, 3])
    x.split([1, 2])[1].sum().backward()
    assert x.grad.tolist() == [0, 1, 1]


def test_a_deep_graph_needs_no_recursion():
    x = y = leaf([1])
    for _ in range(10_000):
        y = y + 1
    y.backward()
    assert (y.item(), x.grad.item()) == (10_001, 1)
