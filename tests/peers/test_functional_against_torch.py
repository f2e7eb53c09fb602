"""torch.nn.functional as programs spell it: keywords, negative dims, no batch, 0-d and empty tensors, and the edges."""

import numpy as np
import pytest
from twins import agree

from opwright.runtime.observe import observing

pytestmark = pytest.mark.peer

GIVEN = {
    "labels": np.array([2, 0, -100, 1]),
    "pixels": np.array([[[0, 2], [1, 255]], [[2, 2], [255, 0]]]),
    "ignored": np.array([-100, -100]),
    "bounds": np.float32([-4, -3, -1, 0, 1, 3, 6, 7]),
    "certain": np.float32([0, 1, 0, 1, 1e-30, 1e-6, 1 - 1e-6, 0.5]),
    "ties": np.float32(np.random.default_rng(0).integers(0, 2, size=(2, 7, 5))),
    "seen": np.tril(np.ones((2, 1, 4, 5), bool)),
    "padding": np.array([[[[True, True, False, True, False]]], [[[True, False, False, False, False]]]]),
    "barred": np.float32(np.triu(np.full((4, 5), -np.inf), 1)),
}
ATTENTION = "2a48 2a58 2a53"
CALLS = {  # of x, y, z and w, which are shapes or names above. A dot is the shape of a 0-d tensor
    "F.glu(x), F.glu(input=x, dim=-3), F.glu(x[:0])": "6a4",
    "F.logsigmoid(x), F.hardtanh(x), F.relu6(x), F.hardsigmoid(x), F.hardswish(x), F.selu(x)": "bounds",
    "F.logsigmoid(x), F.hardtanh(x, min_val=0, max_val=2), F.relu6(x), F.hardswish(x), F.selu(y)": ". a0",
    "(w := x.detach() * 2), F.hardtanh(w, -1, 9, True), F.hardswish(w, True), F.relu6(w, True), F.selu_(w)": "ab",
    "F.prelu(x, y), F.prelu(x, weight=z), F.prelu(z, z), F.prelu(x[:0], y), F.prelu(x[..., 0], y)": "abc b .",
    "F.cosine_similarity(x, y), F.cosine_similarity(x[:, None], y[None], dim=-1)": "ab ab",
    "F.cosine_similarity(x1=x, x2=y, dim=0), F.cosine_similarity(x[:0], y), F.cosine_similarity(z, z, -1)": "ab b .",
    "F.cosine_similarity(x - x.detach(), y, eps=0.01)": "ab ab",
    "F.dropout1d(x, training=False), F.dropout2d(x[None], p=0), F.dropout2d(x[None], 1)": "abc",
    "F.binary_cross_entropy(x, torch.tensor([0.0, 1, 1, 0, 1, 0, 1, 0.3]), reduction='none')": "certain",
    "F.binary_cross_entropy(x.sigmoid(), y.sigmoid(), weight=z.detach(), reduction='sum')": "ab ab b",
    "F.binary_cross_entropy(x.sigmoid(), x.detach() * 0), F.binary_cross_entropy(y, y.detach())": ". a0",
    "F.huber_loss(x, y), F.huber_loss(x, y, 'none', delta=0.3), F.huber_loss(x[0, 0], y[0, 0], 'sum', 2)": "ab ab",
    "F.cross_entropy(x, y, z.detach().exp()), F.nll_loss(x, y, weight=z.detach().exp())": "43 labels 3",
    "F.cross_entropy(x, y, weight=z.detach().exp(), label_smoothing=0.1, reduction='none')": "43 labels 3",
    "F.cross_entropy(x.permute(0, 3, 1, 2), y, z.detach().exp(), ignore_index=255)": "2223 pixels 3",
    "F.cross_entropy(x, y, z.detach().exp(), ignore_index=255, label_smoothing=0.1)": "2322 pixels 3",
    "F.cross_entropy(x[0], y[0], z.detach().exp(), label_smoothing=0.1)": "43 labels 3",
    "F.cross_entropy(x, y, z.detach().exp()), F.cross_entropy(x[:0], y[:0], z.detach())": "2a ignored a",
    "F.cross_entropy(x + y.detach(), torch.tensor([0, 1, 0, 3]), z.detach().exp())": "45 barred 5",
    "F.cross_entropy(x, y.softmax(1)), F.cross_entropy(x, y, reduction='none', label_smoothing=0.1)": "abcd abcd",
    "F.cross_entropy(x[:0], y[:0], reduction='sum'), F.cross_entropy(x[0], y[0], weight=y[1].detach())": "ab ab",
    "F.conv_transpose1d(x, y, z, 3, 1, 2), F.conv_transpose1d(x[0], y, stride=(2,), dilation=2)": "abc bd3 d",
    "F.unfold(x, 3, padding=1), F.unfold(x[0], kernel_size=(1, 2), stride=(2, 1)), F.unfold(x[:0], 2)": "abcd",
    "F.max_pool1d(x, x.size(2)), F.max_pool1d(x[0], 2, ceil_mode=True), F.max_pool1d(x[:0], (3,), 1, 1)": "ab7",
    "F.avg_pool1d(x, kernel_size=7), F.avg_pool1d(x[0], 4, 2, 1, True), F.avg_pool1d(x[:0], 2)": "ab7",
    "F.adaptive_avg_pool1d(x, 1), F.adaptive_avg_pool1d(x[0], (3,)), F.adaptive_max_pool1d(x, output_size=9)": "ab7",
    "F.adaptive_avg_pool2d(x, (None, 1)), F.adaptive_max_pool2d(x, [2, None]), F.adaptive_max_pool2d(x[:0], 1)": "abcd",
    "F.adaptive_max_pool2d(x, (3, 2)), F.adaptive_max_pool1d(x, 1), F.max_pool1d(x, 3, 1)": "ties",
    "F.instance_norm(x), F.instance_norm(x[..., 0], weight=y, bias=z, eps=0.1)": "ab8c b b",
    "F.batch_norm(x, None, None, y, z, True), F.batch_norm(x[..., 0], None, None, training=True)": "8ab a a",
    "F.batch_norm(x, None, None, y, training=True), F.group_norm(x, len(y), y, z)": "2abcd a a",
    "F.interpolate(x, scale_factor=2.5, mode='bicubic'), F.interpolate(x, (3, 9), None, 'bicubic', True)": "abcd",
    "F.interpolate(x, scale_factor=1.7, mode='bicubic'), F.interpolate(x, size=x.shape[2:], mode='area')": "abcd",
    "F.interpolate(x, (3, 7), mode='bilinear', antialias=True), F.upsample(x, scale_factor=2)": "ab84",
    "F.interpolate(x, (5, 7), None, 'bicubic', True, antialias=True)": "ab84",
    "F.interpolate(x, (1, 3), None, 'bilinear', True, antialias=True)": "ab84",
    "F.interpolate(x, scale_factor=0.45, mode='bicubic', antialias=True)": "ab89",
    "F.interpolate(x, scale_factor=(1.3, 0.6), mode='bilinear', antialias=True)": "ab49",
    "F.scaled_dot_product_attention(x, y, z, attn_mask=w)": f"{ATTENTION} seen",
    "F.scaled_dot_product_attention(x, y, z, w), F.scaled_dot_product_attention(x, y, z, ~w)": f"{ATTENTION} padding",
    "F.scaled_dot_product_attention(x, y, z, w, 0.0, False)": f"{ATTENTION} barred",
    "F.scaled_dot_product_attention(x, y, z, w), F.scaled_dot_product_attention(x, y, z, w[:, :1])": f"{ATTENTION} a45",
    "F.scaled_dot_product_attention(x, y, z, dropout_p=1.0, is_causal=True)": ATTENTION,
}


@pytest.mark.parametrize("call", CALLS)
def test_same_as_torch(call):
    def program(torch, *tensors):
        return eval(call, {"torch": torch, "F": torch.nn.functional, **dict(zip("xyzw", tensors, strict=False))})

    agree(program, *(GIVEN.get(one, one.strip(".")) for one in CALLS[call].split()))


@pytest.mark.parametrize(
    ("name", "shapes"),
    [("conv_transpose2d", [(8, 16, 12, 12), (16, 24, 4, 4), (24,)]), ("conv2d", [(8, 16, 23, 24), (32, 16, 3, 3)])],
)
def test_a_strided_convolution_that_is_large_enough_for_phases(name, shapes):
    arrays = [np.float32(np.random.default_rng(0).integers(-4, 5, size=shape)) for shape in shapes]
    seen = set()
    with observing(on_op=lambda op, *_: seen.add(op)):
        agree(lambda torch, *given: getattr(torch.nn.functional, name)(*given, stride=2, padding=1), *arrays)
    assert "convolution_in_phases" in seen
