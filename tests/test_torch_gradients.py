"""Gradients of calls that OpInfo has no samples for: kinks, ties, layers and odd operands."""

import pytest
import torch
from opinfo import gradients
from opinfo.comparison import Call, Manner, difference, eagerly, observe, observe_compiled
from torch import nn
from torch_oracle import INF, NAN, program, sample

import dy2st

WAYS = [gradients.outside, gradients.inside, gradients.second]


def check(function, *args, ways=WAYS, dynamic=False, is_compiled=True):
    if isinstance(function, str):
        function = program(function, len(args))
    call = Call(function, args, {})
    for way in ways:
        want = observe(eagerly(way), call)
        got, reason = observe_compiled(call, dynamic, way)
        manner = Manner(is_pointwise=False, has_signed_zeros=False, way=way)
        assert not difference(call, got, want, manner), way.__name__
        if not is_compiled:
            continue
        assert want.error is None
        assert reason in (None, "it is a library call") and dy2st.stats().runs > 0, way.__name__


def on_kinks(shape, seed=0):
    return (sample(shape, seed=seed) / 2).round().add(0).requires_grad_()


@pytest.mark.parametrize("source", [
    "x.relu() * y, F.leaky_relu(x), F.elu(x), F.hardtanh(x), F.relu6(x * 6), F.hardswish(x * 3)",
    "x.clamp(0, 1) * x, x.clamp(y, y * y), x.clamp_min(y), x.fmax(y), x.minimum(y)",
    "x.max(), x.max(1).values * y.sum(1), x.median(), x.cummin(1).values, x.sort(stable=True)[0]",
    "(x * 0).norm(), x.norm(1, 1), x.norm(INF), x.norm(0.5, 0), (y * 0).std(), x.cumprod(1)",
    "F.huber_loss(x, y), F.smooth_l1_loss(x, y), F.margin_ranking_loss(x, y, x.sign().detach())",
    "F.logsigmoid(x * 99), F.softplus(x * 99), F.silu(x * 99), x.logaddexp(y), x.div(2).round()",
    "F.max_pool1d(x, 2), F.max_pool1d(x, 3, 2, 1), F.adaptive_max_pool1d(x, 4)",
    "F.avg_pool1d(y, 3, 1), F.max_pool1d(x, 2, 1, 0, 2)",
    "F.max_pool2d(x[None].masked_fill(y <= 0, -INF), (2, 3), (3, 1), 1, ceil_mode=True)",
    "F.max_pool2d(torch.stack([x, y, -x], 2)[None].permute(0, 3, 1, 2), 3, 2, 1)",
    "F.interpolate(x.expand(3, 4, 6), 9, mode='linear'), x.repeat(2, 1)[:, [1, 1, 4]]",
    "x.scatter_reduce(1, (y > 0).long(), y, 'amax'), x.gather(1, y[:, :1].abs().long())",
])  # fmt: skip
def test_kinks_and_ties(source):
    check(source, on_kinks((4, 6)), on_kinks((4, 6), seed=1))


@pytest.mark.parametrize("source", [
    "y.type_as(x), y.float().mT.reshape_as(x), y.to(x) * x",
    "(x * 2).zero_(), (x * 2).copy_(y)",
    "h = x * 2; h[:] = 1; h",
    "F.embedding((y > 0).long(), x, padding_idx=1)",
    "F.batch_norm(x, y[0].float(), y[1].float().abs(), x[0], x[1])",
    "F.cross_entropy(x, (y[0] > 0).long(), y[1].float(), ignore_index=0, label_smoothing=0.1)",
    "F.dropout(x, 0.5), F.scaled_dot_product_attention(x, x, x, y > 0, 0.5)",
])  # fmt: skip
@pytest.mark.parametrize("dynamic", [False, True])
def test_operands_that_need_no_gradient(source, dynamic):
    check(source, sample((4, 4)).requires_grad_(), sample((4, 4), torch.float64), dynamic=dynamic)


def leaf(values, dtype=torch.float64):
    return torch.tensor(values, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize(("source", "dtype", "x", "y"), [
    ("x.half() * y.half(), x.bfloat16(), x.nan_to_num()", torch.float64, [0.3, 2], [1.5, -1]),
    ("x.digamma(), x.lgamma(), F.binary_cross_entropy(x / 3, y)",
     torch.float64, [0.3, 1.2, 2.5], [0.1, 1, 0.5]),
    ("x.digamma()", torch.float32, [-1, -4], []),
    ("x.asin(), x.acos(), y.atanh(), y.acosh()", torch.float32, [1, -1], [1, 1]),
    ("F.soft_margin_loss(x, y.detach())", torch.float32, [7.5, 0.5], [-7, 1]),
    ("x.logaddexp(y), x.logcumsumexp(0)", torch.float32, [1, 2], [-INF, 1]),
    ("x.prod(1), y.cumprod(1)", torch.float64, *[[[0, 1.1, 2.3], [0.7, 1.3e-9, 1.7]]] * 2),
    ("x ** y", torch.bfloat16, [-0.3, 2], [-7.96875, 2]),
    ("x / x.norm(1.2, 0)", torch.bfloat16, 0.11, []),
])  # fmt: skip
def test_derivatives_that_eager_finds_in_its_own_way(source, dtype, x, y):
    check(source, leaf(x, dtype), leaf(y, dtype), ways=[gradients.second])


@pytest.mark.parametrize(("source", "is_compiled"), [
    ("x.addcdiv(y[0, 0], y[0, 1]), x.addcmul(y[1, 1], y[1, 0]), x.ldexp(y[1, :1])", True),
    ("F.gelu(y.detach().float()), F.gelu(y.t()), F.hardsigmoid(x), (-y[0, 1]).mvlgamma(2)", True),
    ("F.binary_cross_entropy_with_logits(y.flip(1), y, reduction='none')", True),
    ("torch.logit(y[1, 2], 0.2)", False),
    ("F.layer_norm(x, (3,), y[1].nan_to_num(1, INF))", False),
    ("F.group_norm(x, 1, y[1].nan_to_num(1, INF))", False),
    ("torch.native_layer_norm(y[:, :2], (2,), None, None, 1e-5)", False),
])  # fmt: skip
def test_infinities_and_nans(source, is_compiled):
    x, y = leaf([[1, 2, 4], [-1, 3, -5]]), leaf([[1, 0, 2], [INF, 2, NAN]])
    check(source, x, y, ways=[gradients.outside], is_compiled=is_compiled)


@pytest.mark.parametrize("source", [
    "F.cross_entropy(x[0], x[1].detach(), y)",
    "F.nll_loss(x[0], z[::2])",
    "F.pad(x, (1, 1), 'circular')",
    "h = x + 1; h[0] = 2; h",
    "F.bilinear(y, y, y.expand(4, 4, 4), x[0, 0])",
    "F.scaled_dot_product_attention(x, x + 1, x + 2)",
    "F.scaled_dot_product_attention(x + 1, x + 2, x, dropout_p=0.5)",
])  # fmt: skip
def test_what_is_saved(source):
    x, y, z = sample((2, 2, 4)).requires_grad_(), sample((4,)), torch.arange(4)
    check(source, x, y, z, ways=[gradients.saved])


def test_a_backward_pass_that_raises():
    x = sample((2, 3, 2, 2), layout="channels_last").requires_grad_()
    target = torch.zeros(2, 2, 2, dtype=torch.long)
    check("F.nll_loss(x, y)", x, target, ways=[gradients.outside], is_compiled=False)


@pytest.mark.parametrize("layer", [
    lambda: nn.RNN(3, 4, nonlinearity="relu"), lambda: nn.GRU(3, 4, 2, batch_first=True),
    lambda: nn.LSTM(3, 4, bidirectional=True), lambda: nn.GRUCell(3, 4), lambda: nn.LSTMCell(3, 4),
], ids="RNN GRU LSTM GRUCell LSTMCell".split())  # fmt: skip
def test_recurrent_layers(layer):
    torch.manual_seed(0)
    layer = layer()
    x = sample((5, 3) if isinstance(layer, nn.RNNCellBase) else (5, 2, 3)).requires_grad_()
    eager, ours = (
        gradients.gradients(f(x), [x, *layer.parameters()])
        for f in (layer, dy2st.compile(layer, fullgraph=True))
    )
    torch.testing.assert_close(ours, eager)
    assert dy2st.stats().runs > 0
