"""Gradients where the program does something unusual around the two passes."""

import gc

import pytest
import torch
from torch import nn
from torch.autograd import grad
from torch.testing import assert_close

import dy2st


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    with torch.enable_grad():
        yield


def leaf(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def compare(program, runs=1, eager_ops=0):
    """The program is given a decorator, and returns what it has observed."""

    def observe(jit):
        torch.manual_seed(0)
        return program(jit)

    assert_close(observe(dy2st.compile), observe(lambda fn: fn))
    stats = dy2st.stats()
    assert (stats.runs, stats.eager_ops) == (runs, eager_ops)


@pytest.mark.parametrize(
    "step",
    [
        lambda a, b: grad((a * b.sin()).sum(), a),
        lambda a, b: (a * b.sin()).sum().backward(inputs=[a]),
    ],
)
def test_two_inputs_become_one(step):
    def program(jit):
        fn, a, b, c = jit(step), leaf(3), leaf(3), leaf(3)
        return fn(a, b), fn(a, b), fn(a, a), fn(c, c), a.grad, c.grad

    compare(program, runs=4)


def test_an_inference_tensor_on_the_way():
    def program(jit):
        with torch.inference_mode():
            target = torch.randn(3)
        w = leaf(3)
        loss = jit(lambda target, w: (target.clone() * w).sin().sum())(target, w)
        (slope,) = grad(loss, w, create_graph=True)
        return slope, grad(slope.sum(), w)

    compare(program)


def test_a_leaf_with_a_grad_dtype():
    w = leaf(3)
    w.grad_dtype = torch.float32
    assert_close(dy2st.compile(lambda: grad(w.sin().sum(), w))(), (w.cos().float(),))
    assert (dy2st.stats().runs, dy2st.stats().eager_ops) == (1, 1)


def test_a_view_of_an_expanded_tensor():
    def program(jit):
        wide = leaf(1, 3).expand(4, 3)
        return grad(jit(lambda wide: wide[0])(wide).sum(), wide)

    compare(program, runs=0, eager_ops=1)


def test_activations_are_not_made_again_from_changed_weights():
    def program(jit):
        net = nn.Sequential(nn.BatchNorm1d(4), nn.ReLU(), nn.LayerNorm(4), nn.GELU()).double()
        x, w = leaf(30, 4), leaf(30, 4)
        loss = jit(lambda x: net(x).sum() + (x * w).tanh().sum())(x * 1)
        for one in (w, *net.parameters()):
            one.data.add_(torch.randn(4))
        return grad(loss, (x, w, *net.parameters()))

    compare(program)


def test_weights_that_are_swapped_for_the_forward_pass():
    def program(jit):
        net = nn.Sequential(nn.Linear(4, 4), nn.Conv1d(3, 3, 1)).double()
        x, originals = leaf(2, 3, 4), [one.data for one in net.parameters()]
        for one in net.parameters():
            one.data = one.data.sign()
        result = jit(net)(x)
        for one, original in zip(net.parameters(), originals, strict=True):
            one.data = original
        return grad(result.sin().sum(), x)

    compare(program)


@pytest.mark.parametrize("through_numpy", [False, True])
def test_create_graph_after_an_input_has_changed(through_numpy):
    def program(jit):
        w, batch = leaf(3), torch.randn(3)
        loss = jit(lambda batch, w: (batch + w).sin().sum())(batch, w)
        (batch.numpy() if through_numpy else batch)[:] = 7
        return grad(loss, w, create_graph=True)

    compare(program)


def test_a_second_derivative_raises_if_its_input_has_changed():
    w, batch = leaf(3), torch.randn(3)
    loss = dy2st.compile(lambda batch, w: (batch + w).sin().sum())(batch, w)
    batch += 1
    (slope,) = grad(loss, w, create_graph=True)
    with pytest.raises(RuntimeError, match="needs its old value"):
        slope.sum().backward()


def test_a_gradient_that_is_not_used_adds_nothing_to_a_second():
    def program(jit):
        x, w = leaf(3), torch.zeros(3, dtype=torch.float64, requires_grad=True)
        loss = jit(lambda x, w: (x**3).sum() + w.sqrt().sum())(x, w)
        (slope,) = grad(loss, x, create_graph=True)
        return grad(slope.sum(), (x, w), allow_unused=True)

    compare(program)


def test_a_penalty_gives_zeros_to_what_only_decides_a_mask():
    def program(jit):
        net = nn.Sequential(nn.Conv1d(2, 3, 2), nn.ReLU(), nn.AvgPool1d(2)).double()
        x = leaf(3, 2, 9)
        (slope,) = grad(jit(net)(x).sum(), x, create_graph=True)
        return grad(slope.square().sum(), [*net.parameters()])

    compare(program)


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.t().exp(),
        lambda x: x.t().sigmoid(),
        lambda x: x.logsumexp(1),
        lambda x: x.norm(dim=1),
        lambda x: x.std(0),
        lambda x: x.prod(1),
    ],
)
def test_a_second_derivative_comes_back_through_a_saved_result(fn):
    def program(jit):
        x = leaf(3, 4)
        y = jit(fn)(x)
        (slope,) = grad(y.sin().sum(), x, create_graph=True)
        return grad(slope.square().sum(), (x, y))

    compare(program)


@pytest.mark.parametrize("is_inside", [False, True])
def test_what_a_branch_has_saved_is_freed(is_inside):
    def fn(h, w):
        loss = ((h @ w).tanh() if h.abs().sum() > 0 else h + w).sum()
        if is_inside:
            loss.backward()
        return loss

    w = nn.Parameter(torch.randn(37, 37))
    loss = dy2st.compile(fn, fullgraph=True)(torch.randn(37, 37), w)
    if not is_inside:
        loss.backward()
    w.grad = None
    assert not any(type(one) is torch.Tensor and one.shape == w.shape for one in gc.get_objects())
    with pytest.raises(RuntimeError, match="a second time"):
        loss.backward()


def guided(after_forward=None, in_place=False):
    net = nn.Sequential(nn.Linear(4, 6), nn.ReLU(in_place), nn.Linear(6, 1)).double()
    net[1].register_backward_hook(lambda module, given, _: (given[0].clamp(min=0),))
    if after_forward:
        net[1].register_forward_hook(after_forward)
    return net


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("in_place", [False, True])
def test_a_modules_old_kind_of_backward_hook(in_place):
    def observe(jit):
        torch.manual_seed(0)
        net, x = guided(in_place=in_place), leaf(3, 4)
        return grad(jit(net)(x).sum(), (x, *net.parameters()))

    assert_close(observe(dy2st.compile), observe(lambda net: net))
    assert dy2st.stats().runs > 0


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_that_hook_is_not_given_a_compiled_nodes_gradients():
    loss = dy2st.compile(guided(dy2st.skip(lambda *_: None)))(leaf(3, 4)).sum()
    with pytest.raises(RuntimeError, match="register_full_backward_hook"):
        loss.backward()
