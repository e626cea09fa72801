"""torch.autograd.Function: traced where that is exact, and otherwise a break."""

import pytest
import torch
from torch.autograd import Function
from torch.testing import assert_close

import dy2st

SETTINGS = {"slope": 1.0}
LOG = []


class StraightThrough(Function):
    @staticmethod
    def forward(ctx, x, slope):
        ctx.slope = slope
        ctx.save_for_backward(x)
        return x.round()

    @staticmethod
    def backward(ctx, g):
        (x,) = ctx.saved_tensors
        g = g.clone()
        g[x.abs() > 1] = 0
        return g * ctx.slope, None


class ScaledExp(Function):
    @staticmethod
    def forward(x, slope):
        return (x * slope).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.slope = inputs[1]
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, g):
        return g * ctx.saved_tensors[0] * ctx.slope if ctx.needs_input_grad[0] else None, None


def function_with(backward, forward=lambda ctx, x, slope: x * slope):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), methods)


def keep_context(ctx, x, slope):
    LOG.append(ctx)
    return x * slope


class Settings:
    slope = 1.0


def keep_settings(ctx, x, slope):
    ctx.settings = SETTINGS
    return x * slope


def switch_grad_off(ctx, g):
    torch.set_grad_enabled(False)
    return g, None


UNTRACEABLE = {
    "class attribute": function_with(lambda ctx, g: (g * Settings.slope, None)),
    "later key": function_with(
        lambda ctx, g: (g * ctx.settings.get("more", 1), None), keep_settings
    ),
    "effect": function_with(lambda ctx, g: (LOG.append(1) or g, None)),
    "later state": function_with(lambda ctx, g: (g * SETTINGS["slope"], None)),
    "draw": function_with(lambda ctx, g: (g * torch.rand_like(g), None)),
    "view": function_with(lambda ctx, g: (-g, None), lambda ctx, x, slope: x.view_as(x)),
    "kept context": function_with(lambda ctx, g: (g, None), keep_context),
    "no gradient": function_with(lambda ctx, g: (None, None)),
}


def program(function, x):
    for _ in range(70):
        x = (function.apply(x * 1.5, 0.5) * 0.1 + x).sin() * 1.2
    return x.sum()


def observe(fn, function):
    torch.manual_seed(0)
    LOG.clear()
    SETTINGS["slope"] = Settings.slope = 1.0
    SETTINGS.pop("more", None)
    x = torch.randn(6, dtype=torch.float64, requires_grad=True)
    loss = fn(function, x)
    SETTINGS["slope"] = SETTINGS["more"] = Settings.slope = 2.0
    torch.rand(3)
    (first,) = torch.autograd.grad(loss, x, create_graph=True)
    return first, torch.autograd.grad(first.square().sum(), x), [type(one).__name__ for one in LOG]


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    with torch.enable_grad():
        yield


@pytest.mark.parametrize("function", [StraightThrough, ScaledExp])
def test_its_own_backward_is_compiled(function):
    got = observe(dy2st.compile(program, fullgraph=True), function)
    assert_close(got[:2], observe(program, function)[:2])
    assert dy2st.stats().runs == 1


def test_it_joins_a_whole_step():
    def step(x):
        StraightThrough.apply(x, 3.0).square().sum().backward()
        return x.grad

    x, y = (torch.tensor([0.7, -0.6, 1.4], requires_grad=True) for _ in range(2))
    assert_close(dy2st.compile(step, fullgraph=True)(x), step(y))
    assert dy2st.stats().runs == 1


@pytest.mark.parametrize("kind", UNTRACEABLE)
def test_what_cannot_be_traced_is_a_break(kind):
    got, want = (observe(fn, UNTRACEABLE[kind]) for fn in (dy2st.compile(program), program))
    assert_close(got[:2], want[:2])
    assert got[2] == want[2]
    assert dy2st.stats().runs >= 70 or kind == "kept context"  # Which leaves the call to CPython.


@pytest.mark.parametrize(
    "backward",
    [
        lambda ctx, g: (g * (3 if torch.is_grad_enabled() else 1), None),
        lambda ctx, g: (g * (3 if (g + 1).requires_grad else 1), None),
        switch_grad_off,
    ],
)
def test_backward_sees_grad_off_and_cannot_switch_it_for_its_caller(backward):
    function, x = function_with(backward), torch.ones(2, requires_grad=True)
    dy2st.compile(lambda x: function.apply(x * 5, 2).sum())(x).backward()
    assert_close(x.grad, torch.full((2,), 5.0))
    assert dy2st.stats().eager_ops == 1


@pytest.mark.parametrize("kind", ["input", "result", "made"])
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_tensor_on_ctx_is_read_when_backward_runs(kind, is_inside):
    def forward(ctx, x, scale):
        result = x * 2
        ctx.kept = {"input": scale, "result": result, "made": scale + 1}[kind]
        LOG.append(ctx.kept)
        return result

    function = function_with(lambda ctx, g: (g * ctx.kept, None), forward)

    def fn(x, scale):
        loss = function.apply(x * 5, scale).sum()
        if is_inside:
            LOG.pop().detach().fill_(3)
        return loss

    x = torch.ones(2, requires_grad=True)
    loss = dy2st.compile(fn)(x, torch.ones(2))
    if not is_inside:
        LOG.pop().detach().fill_(3)
    loss.backward()
    assert_close(x.grad, torch.full((2,), 15.0))
    assert dy2st.stats().eager_ops >= 1


def test_a_mask_that_stays_on_ctx_is_compiled():
    def forward(ctx, x, slope):
        ctx.mask, ctx.shape = x > 0, x.shape
        return x * ctx.mask

    function = function_with(lambda ctx, g: ((g * ctx.mask).view(ctx.shape), None), forward)
    x = torch.tensor([1.0, -1.0], requires_grad=True)
    dy2st.compile(lambda x: function.apply(x, 2).sum(), fullgraph=True)(x).backward()
    assert_close(x.grad, torch.tensor([1.0, 0.0]))
    assert dy2st.stats().runs == 1


def test_an_error_in_backward_waits_for_it():
    function = function_with(lambda ctx, g: 1 / 0)
    result = dy2st.compile(lambda x: function.apply(x.sin(), 2))(torch.ones(2, requires_grad=True))
    with pytest.raises(ZeroDivisionError):
        result.sum().backward()
    assert dy2st.stats().runs == 1
