"""What small tensors never reach: the libraries, wide schedules, and CUDA graphs."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_matches_eager, assert_same

import dy2st

SIDE = 104  # The product of two such squares is too large to fuse.


def square(dtype=torch.float32, side=SIDE):
    return torch.randn(side, side, dtype=dtype) / 8


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_products(dtype, device):
    def f(x, weight):
        misaligned = x[1:, 1:] @ weight[1:, 1:].T
        batched = x.view(2, -1, SIDE).mT @ weight.view(2, -1, SIDE)
        return F.linear(x, weight, weight[1]), (x.T @ weight).relu(), misaligned, batched

    before = device and device.state.products
    assert_matches_eager(f, (square(dtype), square(dtype)))
    assert device is None or device.state.products - before == 2 * 4


def test_a_backward_pass_that_torch_starts():
    def f(image, filters, weight):
        features = F.conv2d(image, filters, padding=1).tanh()
        return (features.view(SIDE, SIDE) @ weight).square().sum()

    inputs = torch.randn(4, 2, 26, 26), torch.randn(4, 2, 3, 3) / 16, square() / 8
    for one in inputs:
        one.requires_grad_()
    got = torch.autograd.grad(dy2st.compile(f, fullgraph=True)(*inputs), inputs)
    assert_same(got, torch.autograd.grad(f(*inputs), inputs))


@pytest.mark.parametrize("shape", [(700, 3), (33, 1000), (3, 50_000)])
def test_rows_and_columns(shape):
    def f(x):
        return x.softmax(1), x.mean(0), x.argmax(1), x.flatten()[1:-3] * 2

    assert_matches_eager(f, (torch.randn(shape),))


def test_a_replay_sees_new_values():
    def f(x, weight):
        return ((x.sin() @ weight).tanh() @ weight).softmax(0)

    compiled, x, weight = dy2st.compile(f, fullgraph=True), square(), square()
    for _ in range(5):
        assert_same(compiled(x.normal_(), weight), f(x, weight))


@pytest.mark.parametrize("side", [8, pytest.param(SIDE, marks=pytest.mark.heavy)])
def test_a_loop_of_products(side, device):
    def f(x, weight):
        while x.abs().max() > 0.01:
            x = (x @ weight).tanh() / 8
        return x

    before = device and device.state.graph_launches
    assert_matches_eager(f, (square(side=side), square(side=side)))
    assert device is None or (device.state.graph_launches > before) == (side == SIDE)
