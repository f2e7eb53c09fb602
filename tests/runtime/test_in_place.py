"""Writes in a graph, and `Tensor.data`. tests/peers/test_random_writes.py has the general case."""

import gc

import pytest
from support import allocated, assert_close, leaf, normal

import opwright as ow
from opwright import ops
from opwright.autograd import Function
from opwright.errors import ArgumentError, ArgumentTypeError, AutogradError, CaptureError
from opwright.nn.utils import checkpoint


def launches(function):
    with ow.profile() as profile:
        function()
    return len(profile.events)


def test_a_write_through_a_view_reaches_the_base_and_its_other_views():
    w, base = leaf([2, 3]), ops.ones(2, 2)
    column, row = base[:, 0], base[1]
    row *= w
    assert (base.tolist(), column.tolist(), column.requires_grad) == ([[1, 1], [2, 3]], [1, 2], True)
    (10 * column.sum() + base.sum()).backward()
    assert w.grad.tolist() == [11, 1]


def test_a_loop_fills_a_tensor_and_its_gradient_is_copied_once():
    w, out = leaf([2.0]), ops.zeros(3, 1)
    h = w
    for t in range(3):
        out[t] = h = h * w
    upstream = ow.tensor([[1.0], [10.0], [100.0]])
    assert launches(lambda: out.backward(upstream, retain_graph=True)) <= 18
    assert (w.grad.item(), upstream.tolist()) == (4 + 10 * 12 + 100 * 32, [[1], [10], [100]])


def test_a_gradient_that_a_hook_holds_is_not_changed_by_an_earlier_write():
    w, seen = leaf([1, 2]), []
    x = w * 1
    x[0] = w[1]
    x.register_hook(seen.append)
    x[1] = 0.0
    x.sum().backward()
    assert (seen[0].tolist(), w.grad.tolist()) == ([1, 0], [0, 1])


@pytest.mark.parametrize("mode", [ow.enable_grad, ow.no_grad])
def test_a_residual_block_in_place_costs_what_it_does_out_of_place(mode):
    w, x = leaf(normal(8, 8)), ow.tensor(normal(2, 4, 8, seed=1))

    def block(in_place):
        w.grad, out = None, ops.linear(x, w)
        out = ops.relu(out.add_(x) if in_place else out + x, inplace=in_place)
        if out.requires_grad:
            out.backward(x)
        return out, w.grad

    with mode():
        assert launches(lambda: block(True)) == launches(lambda: block(False))
        for ours, expected in zip(block(True), block(False), strict=True):
            assert ours is expected or ours.tolist() == expected.tolist()


def test_a_graph_with_writes_is_freed_without_the_collector():
    w = leaf(normal(1024))
    before = allocated()
    gc.disable()
    try:
        x = (w * 2).sin_()
        x[1:] *= x[:-1]
        x.sigmoid_()
        del x
        assert ow.memory_stats().allocated == before
    finally:
        gc.enable()


def test_what_an_op_saved_is_checked_unless_it_preserves_it():
    w = leaf([0.5, -1])
    x = w * 1
    kept, lost = x.exp(), x.sin()
    x[0] = 7
    x.mul_(2)
    kept.sum().backward()
    assert_close(w.grad, w.exp())
    with pytest.raises(AutogradError, match="sin: 'input' was modified in place"):
        lost.sum().backward()


def test_hooks_stay_with_the_old_values_and_retain_grad_follows_the_new():
    x, seen = leaf([1, 2]) * 1, []
    x.retain_grad()
    x.register_hook(seen.append)
    x[:1].mul_(3)
    x.sum().backward()
    assert (seen[0].tolist(), x.grad.tolist()) == ([3, 1], [1, 1])


def test_a_write_converts_its_dtype_and_a_random_one_has_the_gradient_of_its_draw():
    w = leaf(normal(64))
    x = ops.ones(64, dtype=ow.bfloat16).mul_(w)
    assert (ops.dropout(x, inplace=True) is x, x.dtype) == (True, ow.bfloat16)
    x[:8].normal_()
    x.sum().backward()
    assert w.grad.tolist() == [0] * 8 + (2 * (x[8:] != 0)).tolist()
    assert ops.zeros(64, dtype=ow.int32).copy_(w).tolist() == w.int().tolist()


class Reverse(Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: -grad)


def unrecorded(x):
    with ow.no_grad():
        return x[:]


def moved_away(x):
    view = x[:]
    x.data = x * 2
    return view


ESTRANGED = {
    "while gradients were off": unrecorded,
    "Reverse returned it": Reverse.apply,
    "checkpoint returned it": lambda x: checkpoint(lambda y: y[:], x),
    "share memory": lambda x: x.unfold(0, 2, 1),
}


@pytest.mark.parametrize("reason", ESTRANGED)
def test_a_view_that_cannot_share_its_history_is_neither_written_nor_used_after_a_write(reason):
    x = leaf([1, 2, 3]) * 1
    view = ESTRANGED[reason](x)
    with pytest.raises(AutogradError, match=reason):
        view.mul_(2)
    assert x.tolist() == [1, 2, 3]
    x.mul_(2)
    with pytest.raises(AutogradError, match=reason):
        view.sum().backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda w: w.relu_(), AutogradError, "relu_: cannot write into a leaf"),
        (lambda w: w[0].zero_(), AutogradError, "zero_: cannot write into a view of a leaf"),
        (lambda w: w.unsqueeze_(0), AutogradError, "cannot change a leaf"),
        (lambda w: moved_away(w * 1).mul_(2), AutogradError, "given other data"),
        (lambda w: (w * 1).expand(3, 2).exp_(), ArgumentError, "it is expanded"),
        (lambda w: (w * 1).clamp_(ops.ones(3, 2)), ArgumentError, "clamp_: the result must have input's shape"),
        (lambda w: ops.arange(2).sqrt_(), ArgumentTypeError, "sqrt_: input's dtype cannot hold"),
        (lambda w: ops.pow_(2, w), ArgumentTypeError, "must be a tensor"),
        (lambda w: ops.relu(w * 1, True, out=ops.zeros(2)), ArgumentError, "out with inplace"),
        (lambda w: checkpoint(lambda x: x.data.add_(w), ops.ones(2)).sum().backward(), AutogradError, "same tensor"),
        (lambda w: checkpoint(lambda x: ops.add(w, 1, out=x), ops.ones(2)), AutogradError, "cannot write into out"),
        (lambda w: checkpoint(lambda x: x.unsqueeze_(0), w * 1), AutogradError, "runs twice"),
        (lambda w: ow.capture(lambda x=ops.ones(2): x.add_(w))(), CaptureError, "from outside"),  # noqa: B008
        (lambda w: ow.capture(lambda x: x.unsqueeze_(0))(ops.ones(2)), CaptureError, "use unsqueeze"),
        (lambda w: ow.capture(lambda x: (y := x * 1, y[:1]))(w.data)[1].add_(w[0]), AutogradError, "another result"),
        (lambda w: setattr(w, "data", ops.arange(2)), ArgumentTypeError, "must be a float"),
        (lambda w: setattr(w * 1, "data", ops.ones(3)), ArgumentError, "is in a graph"),
    ],
)
def test_refusals(call, error, message):
    w = leaf([1, 2])
    with pytest.raises(error, match=message):
        call(w)
    assert w.tolist() == [1, 2]


class Square(Function):
    @staticmethod
    def forward(ctx, x, returned=True):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x.mul_(x))
        return x if returned else x * 1

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.saved_tensors[0].sqrt() * grad


def test_a_function_may_write_what_it_marks_dirty():
    w = leaf([2, 3])
    whole, part = w * 1, w * 1
    assert Square.apply(whole) is whole
    Square.apply(part[1:])
    (whole + 10 * part).sum().backward()
    assert (part.tolist(), w.grad.tolist()) == ([2, 9], [4 + 10, 6 + 60])
    with pytest.raises(AutogradError, match="Square: mark_dirty takes tensor arguments that forward returns"):
        Square.apply(w * 1, False)
    with pytest.raises(AutogradError, match="a leaf"):
        Square.apply(w)


@pytest.mark.parametrize("captured", [False, True])
def test_a_checkpointed_function_may_write_its_argument(captured):
    w = leaf([-1, 2, 3])

    def step(scale):
        w.grad, x = None, w * scale
        tail = x[1:]
        y = checkpoint(lambda part: part.relu_().mul_(w[:2]) * 3, x[:2])
        assert checkpoint(ops.relu_, y) is y
        (y.sum() + 10 * tail.sum()).backward()

    step = ow.capture(step) if captured else step
    for scale in (5.0, 1.0):
        step(ow.tensor(scale))
    assert w.grad.tolist() == [0, 13 * 4, 10]


class Scale(Function):
    @staticmethod
    def forward(ctx, x, w):
        ctx.mark_dirty(x)
        return x.copy_(3 * w)

    backward = staticmethod(lambda ctx, grad: (None, 3 * grad))


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("write", [lambda x, w: x.add_(3 * w), Scale.apply])
def test_a_checkpointed_write_brings_a_tensor_into_the_graph_though_no_result_is_used(captured, write):
    w, total = leaf([1, 2]), ops.zeros(2)

    def part(out):
        write(out[1], w)
        total.add_(w.detach())
        return w * 1

    def step():
        w.grad, out = None, ops.zeros(2, 2)
        checkpoint(lambda x: checkpoint(part, x), out)
        (out * out).sum().backward()

    step = ow.capture(step) if captured else step
    step(), step()
    assert (w.grad.tolist(), total.tolist(), total.requires_grad) == ([18, 36], [2, 4], False)


@pytest.mark.parametrize(
    "lines",
    [
        "x[i][j] = 9",
        "x[i].add_(w)",
        "x[:, j][1:].mul_(w[0])",
        "x[i] *= w; x[i, j] = x[i, j].sigmoid_()",
        "x[i].data.zero_()",
        "row = x[i]; x.mul_(w); x = row * row",
        "row, one = x[i], x[i][j]; x[:, j].mul_(w[0]); x = row + one",
        "k = i.clone(); row = x[k]; k -= 1; x[k] = row",
        "row = x[i]; Square.apply(row); x = x + row",
        "x = x + checkpoint(lambda x, i, w: x[i].mul_(w) * x.sum(), x, i, w)",
    ],
)
def test_a_0d_index_gives_a_view_captured_too(lines):
    w, code = leaf([2, 3, 4]), compile(lines, "", "exec")

    def step(i, j):
        w.grad, names = None, {"x": ops.arange(9.0).view(3, 3) + w, "i": i, "j": j, "w": w}
        exec(code, globals(), names)
        (names["x"] * names["x"]).sum().backward()
        return names["x"].detach(), w.grad

    captured = ow.capture(step)
    for i, j in ((1, 2), (-1, 0)):
        if "clone" in lines:
            expected = step(ow.tensor(i), j)
            assert expected[0][i - 1].tolist() == expected[0][i].tolist()
        else:
            expected = step(i, j)
        for run in (step, captured):
            for actual, wanted in zip(run(ow.tensor(i), ow.tensor(j)), expected, strict=True):
                assert_close(actual, wanted)
    assert len(captured.recordings) == 1


def test_a_captured_function_writes_a_tensor_from_outside_through_a_0d_index():
    w, counts = leaf([[1, 2], [3, 4]]), ops.zeros(2)

    @ow.capture
    def step(i):
        counts[i].add_(1)
        w[i].data.mul_(2)

    for i in (0, 1, 1):
        step(ow.tensor(i))
    assert (counts.tolist(), w.tolist()) == ([1, 2], [[2, 4], [12, 16]])


def test_a_captured_function_writes_its_argument_in_a_graph():
    w = leaf([2, 3])
    step = ow.capture(lambda x: x.mul_(w).relu_().sum().backward())
    for _ in range(3):
        step(x := ow.tensor([1.0, -1.0]))
    assert (x.tolist(), w.grad.tolist()) == ([2, 0], [3, 0])


def test_a_recording_sees_what_is_done_in_place_to_a_tensor_that_it_uses():
    x = ow.tensor([[1.0, -2.0], [3.0, 4.0]])
    read = ow.capture(lambda: x * 1)
    for change in (x.relu_, x.neg_, x.t_, lambda: setattr(x, "data", x + 1)):
        read()
        change()
        assert read().tolist() == x.tolist()
    assert x.tolist() == [[0, -2], [1, -3]]


@pytest.mark.parametrize("mode", [ow.enable_grad, ow.no_grad])
def test_a_tensor_changes_shape_in_its_graph_and_leaves_what_was_saved(mode):
    w = leaf([[1, 2, 3], [4, 5, 6]])
    x = w * 1
    squares = x * x
    with mode():
        assert x.t_().unsqueeze_(0) is x
    (x[0, 2].sum() + squares.sum()).backward()
    assert w.grad.tolist() == [[2, 4, 7], [8, 10, 13]]
    assert (x.detach_() is x, x.requires_grad, x.squeeze_().shape) == (True, False, (3, 2))


def test_data_is_the_same_memory_outside_the_graph_and_is_still_checked():
    w = ow.nn.Parameter(ow.tensor([1.0, 2.0]))
    loss = (w * w).sum()
    w.data.mul_(2)
    w.data -= 1
    assert (w.tolist(), w.data.requires_grad, w.is_leaf) == ([1, 3], False, True)
    with pytest.raises(AutogradError, match="modified in place"):
        loss.backward()


def test_assigned_data_is_shared_and_an_earlier_graph_keeps_its_values():
    w, new = leaf([1, 2]), ow.tensor([5.0, 6.0])
    loss, old = (w * w).sum(), w.data
    w.data = new
    new += 1
    loss.backward()
    assert (w.tolist(), old.tolist(), w.grad.tolist()) == ([6, 7], [1, 2], [2, 4])
    w.data = ops.ones(3, dtype=ow.float16)
    assert (w.shape, w.dtype, w.grad, w.requires_grad) == ((3,), ow.float16, None, True)


def test_data_is_assigned_under_capture_as_it_is_outside():
    def program(wrap):
        w, average = leaf([1, 2]), ow.tensor([0.0, 0.0])

        @wrap
        def step():
            (w * w).sum().backward()
            old = w.data
            w.data = old - 0.25 * w.grad
            w.grad = None
            average.data = average.data + (w.data - old)
            own, w.data = w.data, average.data
            tried = w.data * 2
            w.data = own
            return tried

        return [step().tolist() for _ in range(4)], w.tolist(), average.tolist(), len(getattr(step, "recordings", "1"))

    assert program(ow.capture) == program(lambda step: step)


def test_capture_refuses_to_assign_data_where_a_copy_would_differ():
    w, other = leaf([1, 2]), ow.tensor([0.0, 0.0])
    step = ow.capture(lambda: setattr(w, "data", w.data * 2))
    step()
    snapshot = w.data
    with pytest.raises(CaptureError, match="another tensor shares"):
        step()
    assert (snapshot.tolist(), w.tolist()) == ([2, 4], [4, 8])
    with pytest.raises(CaptureError, match="another tensor from outside"):
        ow.capture(lambda: setattr(w, "data", other))()
    with pytest.raises(CaptureError, match="another shape"):
        ow.capture(lambda: setattr(w, "data", ops.ones(3)))()
