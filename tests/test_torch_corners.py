"""Signed zeros, empty operands and odd arguments, where eager's answer follows from its steps."""

import functools

import pytest
import torch
from torch_oracle import INF, NAN, check, sample

ZEROS = -torch.zeros(4, 4)
SPECIAL = torch.tensor([NAN, INF, -INF, 0.0, -0.0, 1, -1, 2.5])


# x is all -0, y is all ones, and z is classes.
@pytest.mark.parametrize("source", [
    "x[0, 0].sum(), x[0, 0].mean(), x[0, 0].nansum(), x[0, 0].sum_to_size(())",
    "F.group_norm(y, 2, -y[0, 0]), F.group_norm(-y * 0, 2), F.instance_norm(y, weight=-y[0, 0])",
    "F.batch_norm(y, None, None, -y[0, 0], None, True), F.layer_norm(y, (4,), -y[0, 0])",
    "F.nll_loss(-x[0], z[0], reduction='sum'), F.cross_entropy(x[:, :1], y[0, :, :1])",
    "torch.addmm(x, x[:, :0], x[:0]), torch.addmm(x, x[:, :0], x[:0], alpha=-2)",
    "F.grid_sample(x[None, None, None], y[None, None, :, :, :3] * 0, align_corners=True)",
    "F.softshrink(y * -0.1)",
])  # fmt: skip
def test_zeros_have_eagers_sign(source):
    check(source, ZEROS, torch.ones(4, 4, 4), torch.tensor([0, 1, 3, 1]), signed_zeros=True)


@pytest.mark.parametrize("source", [
    "x.half() ** 0.5, x.half() ** -0.5, x.bfloat16() ** 0.5",
    "torch.block_diag(y.half()[0, 0], x[5]), torch.block_diag(x[5:].int(), x[5].long())",
    "F.instance_norm(y, x[5:], x[5:].abs(), use_input_stats=False)",
    "F.scaled_dot_product_attention(y, y, y, y[0, 0, :, :1] > 99, 0.5)",
])  # fmt: skip
def test_a_corner_compiles(source):
    check(source, SPECIAL, sample((2, 3, 4, 4)), signed_zeros=True)


@pytest.mark.parametrize("source", [
    "x ** (0.5 + 1e-12)", "x ** 1e-50", "x.angle()", "x[5].norm(NAN)", "x.ldexp(x > 0)",
    "F.softshrink((x * 0.1)[::2])", "torch.trapezoid(x[5:], dx=-INF)",
    "F.pad(y.permute(0, 3, 1, 2), (1,) * 6, 'replicate')",
    "F.binary_cross_entropy(y[0, 0, :0, :0], y[0, 0, :0, :0].T, reduction='none')",
    "F.batch_norm(y[:, :0], x[:0], x[:0], x[:0], x[:0])",
    "F.bilinear(y[0, 0, :, :0], y[0, 0, :, :0], y[0, :0, :0, :0])",
    "(x[5:] * 3e-45 + 1e-45j).log()", "torch.addmv(x[5:6], y[0, 0, :, :0], x[:0])",
])  # fmt: skip
def test_a_corner_is_as_in_eager(source):
    check(source, SPECIAL, sample((2, 3, 4, 4)), compiles=False, signed_zeros=True)


@pytest.mark.parametrize("source", ["x.roll(1, 0)", "x.diff(append=x)", "torch.fft.fftshift(x)"])
def test_what_concatenates_under_autocast_takes_one_short_dtype(source):
    mode = functools.partial(torch.autocast, "cpu", torch.bfloat16)
    check(source, sample((4,), torch.float16), compiles=False, mode=mode)
    check(source, sample((4,), torch.bfloat16), mode=mode)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("source", [
    "F.dropout(x, 0.3), F.dropout(x.mT, 0.1), F.dropout2d(x, 0.5)",
    "F.scaled_dot_product_attention(x, x.cos(), x.sin(), dropout_p=0.3, is_causal=True)",
    "F.scaled_dot_product_attention(x.transpose(1, 2), x.transpose(1, 2), x.transpose(1, 2) + 1,"
    " x[0, 0, :3, :3] > 0, 0.1)",
])  # fmt: skip
def test_dropout_draws_eagers_numbers(source, dtype):
    def seeded():
        torch.manual_seed(0)
        return torch.enable_grad()

    check(source, sample((2, 3, 5, 4), dtype), mode=seeded)


def test_item_of_a_tensor_that_requires_grad_compiles():
    check("y * x.item() + int(x)", torch.tensor(2.5, requires_grad=True), sample((3,)))
