"""Our own layers, and decoding through their caches."""

import numpy as np
import pytest
from support import assert_close, normal

import opwright as ow
from opwright import nn, ops

WIDTH = 16
STATEFUL = {
    "attention": (lambda: nn.Attention(WIDTH, 4, 2, bias=True), {"max_tokens": 11, "page_size": 4}),
    "normed attention": (lambda: nn.Attention(WIDTH, 2, 1, qk_norm=True), {"max_tokens": 11}),
    "gated attention": (
        lambda: nn.Attention(WIDTH, 4, 2, rotary_dim=2, rope_scaling=nn.YaRN(4, 8), gate=True, softcap=0.3, sinks=True),
        {"max_tokens": 11},
    ),
    "growing attention": (
        lambda: nn.Attention(WIDTH, 4, 2, qk_norm="whole", v_norm=True, kv="same", query_growth=(0.5, 3)),
        {"max_tokens": 11},
    ),
    "gated conv": (lambda: nn.GatedConv(WIDTH, 3, hidden=12, bias=True), {}),
    "short conv": (lambda: nn.ShortConv(WIDTH), {}),
    "delta net": (lambda: nn.GatedDeltaNet(WIDTH, 2, 4, 8, 4), {}),
    "mamba 2": (lambda: nn.Mamba2(WIDTH, 6, 4, 8, groups=2, dt_limit=(0.01, 0.05)), {}),
    "mamba 3": (lambda: nn.Mamba3(WIDTH, 6, 4, 8, groups=2, dt_range=(0.1, 1)), {}),
}


@pytest.mark.parametrize("wrap", [lambda fn: fn, ow.capture], ids=["eager", "captured"])
@pytest.mark.parametrize("name", STATEFUL)
def test_token_by_token_equals_one_pass(name, wrap):
    ow.manual_seed(0)
    make, settings = STATEFUL[name]
    layer, x = make(), ow.tensor(normal(2, 11, WIDTH))
    cache = layer.new_cache(2, **settings)
    step = wrap(lambda piece: layer(piece, cache=cache, residual=piece))
    with ow.no_grad():
        for sizes in ([1] * 11, [5, 1, 1, 4]):
            assert_close(ops.cat([step(piece) for piece in x.split(sizes, 1)], 1), layer(x) + x)
            cache.reset()


@pytest.mark.parametrize("name", STATEFUL)
def test_a_cache_is_checked_before_it_changes(name):
    make, settings = STATEFUL[name]
    layer, x = make(), ow.tensor(normal(2, 3, WIDTH))
    cache = layer.new_cache(2, **settings)
    with pytest.raises(RuntimeError, match="no_grad"):
        layer(x, cache=cache)
    with ow.no_grad():
        with pytest.raises(ValueError, match="another batch size"):
            layer(x[:1], cache=cache)
        with pytest.raises(TypeError, match="new_cache"):
            layer(x, cache={})
        assert_close(layer(x, cache=cache), layer(x))


def test_borrowed_keys_and_values_token_by_token():
    lender, borrower = nn.Attention(WIDTH, 4, 2, qk_norm=True), nn.Attention(WIDTH, 4, 2, qk_norm=True, kv="borrowed")
    x, cache = ow.tensor(normal(2, 6, WIDTH)), lender.new_cache(2, 6)
    with ow.no_grad():
        y, kv = lender(x, return_kv=True)
        pieces = [borrower(lender(piece, cache=cache), cache=cache) for piece in x.split([4, 1, 1], 1)]
        assert_close(ops.cat(pieces, 1), borrower(y, kv=kv))
    with pytest.raises(ValueError, match="either it or a cache"):
        borrower(y)


def test_examples_in_a_row_are_as_if_alone():
    scaling = nn.LongRoPE([1, 2], [3, 5], original_length=3, factor=2)
    layer = nn.Attention(WIDTH, 4, 2, rope_scaling=scaling, query_growth=(0.5, 2))
    x, examples = ow.tensor(normal(1, 9, WIDTH)), ow.tensor([[0, 0, 1, 1, 1, 1, 2, 2, 2]])
    assert_close(layer(x, examples=examples), ops.cat([layer(piece) for piece in x.split([2, 4, 3], 1)], 1))


def test_a_full_cache_raises():
    layer = nn.Attention(WIDTH, 2)
    with ow.no_grad(), pytest.raises(IndexError, match=r"a length or a page number is out of range .got 5"):
        layer(ow.tensor(normal(1, 5, WIDTH)), cache=layer.new_cache(1, 4, page_size=2)).numpy()


def test_a_float16_cache_is_close():
    layer, x = nn.Attention(WIDTH, 2), ow.tensor(normal(1, 9, WIDTH))
    with ow.no_grad():
        assert_close(layer(x, cache=layer.new_cache(1, 9, dtype=ow.float16)), layer(x), 2e-3)


def test_partial_rope_token_by_token():
    x, cos, sin = (ow.tensor(normal(*shape, seed=i)) for i, shape in enumerate([(2, 3, 5, 8), (5, 2), (5, 2)]))
    pieces = [ops.partial_rope(x[:, :, t : t + 1], cos, sin, position_offset=t) for t in range(5)]
    assert_close(ops.cat(pieces, 2), ops.partial_rope(x, cos, sin))


def test_gated_conv_without_a_convolution():
    layer, x = nn.GatedConv(WIDTH), normal(2, 3, WIDTH)
    gate, up = np.split(x @ layer.in_proj.weight.numpy().T, 2, -1)
    assert_close(layer(ow.tensor(x)), gate / (1 + np.exp(-gate)) * up @ layer.out_proj.weight.numpy().T)


@pytest.mark.parametrize(("dtype", "tolerance"), [(ow.float32, 1e-5), (ow.float16, 5e-3), (ow.bfloat16, 3e-2)])
def test_lora_starts_as_its_base_trains_alone_and_merges(dtype, tolerance):
    base, x = nn.Linear(WIDTH, 6).to(dtype), ow.tensor(normal(5, WIDTH))
    layer = nn.LoRALinear(base, 2, alpha=3)
    assert_close(layer(x), base(x))
    layer.load_state_dict({"lora_B.weight": normal(6, 2, seed=1)}, strict=False)
    y = layer(x)
    a, b = layer.lora_A.weight.numpy(), layer.lora_B.weight.numpy()
    assert_close(y, base(x).numpy() + 1.5 * x.numpy() @ a.T @ b.T)
    y.sum().backward()
    assert [name for name, p in layer.named_parameters() if p.grad is not None] == ["lora_A.weight", "lora_B.weight"]
    assert layer.merge().weight.dtype is dtype
    assert_close(base(x), y, tolerance)
    assert_close(layer(x), base(x))


def test_converting_a_module_keeps_its_parameters_and_renews_recordings():
    layer, x = nn.Sequential(nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3)).eval(), ow.tensor(normal(1, 2, 3, 3))
    step, before = ow.capture(lambda x: layer(x).detach()), list(layer.parameters())
    step(x)
    layer.to(ow.bfloat16)
    assert all(a is b for a, b in zip(before, layer.parameters(), strict=True))
    assert {tensor.dtype for tensor in layer.state_dict().values()} == {ow.bfloat16, ow.int32}
    assert np.array_equal(step(x), layer(x))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2d(3, 4, 3, groups=2), "groups must divide"),
        (lambda: nn.Conv1d(3, 4, (3, 3)), "kernel_size is one number"),
        (lambda: nn.Conv2d(3, 4, 3, padding_mode="mirror"), "padding_mode must be one of"),
        (lambda: nn.GroupNorm(2, 3), "must divide"),
        (lambda: nn.BatchNorm2d(3, momentum="slow"), "momentum must be a number"),
        (lambda: nn.GatedDeltaNet(8, 2, 3, 4, 4), "must divide"),
        (lambda: nn.Mamba2(8, 3, 4, groups=2), "groups must divide"),
        (lambda: nn.Mamba2(8, 2, 4, dt_limit=(1, 0)), "dt_limit must be"),
        (lambda: nn.Mamba3(8, 2, 4, 6, rotary_dim=8), "rotary_dim must be"),
        (lambda: nn.LoRALinear(nn.Linear(2, 2), 0), "rank must be positive"),
    ],
)
def test_bad_settings_are_refused(make, message):
    with pytest.raises(ow.OpwrightError, match=message):
        make()


def test_linear_rms_norm_is_one_launch_while_decoding():
    x, weight, scale = ops.randn(4, 576), ops.randn(576, 576), ops.randn(576)
    with ow.profile() as profile:
        ops.linear_rms_norm(x, weight, scale, residual=x)
    assert len(profile.events) == 1
