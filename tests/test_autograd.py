"""Gradients through compiled code, both as nodes of torch's graph and joined into a segment."""

import gc
import weakref

import pytest
import torch
import torch.nn.functional as F
from random_gradients import compare
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dy2st


def leaves(*shapes, dtype=torch.float64):
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(s, dtype=dtype, generator=generator).requires_grad_() for s in shapes]


def weighted(result):
    return (result * torch.arange(1, result.numel() + 1).double().view(result.shape).sin()).sum()


def gradients(fn, inputs, **options):
    return torch.autograd.grad(weighted(fn(*inputs)), inputs, allow_unused=True, **options)


def pointwise(x, y):
    return (x * y).tanh() + (x / (y.abs() + 1)).exp() - x.sin() ** 2


def broadcast(x, b):
    return (x + b).relu().sum(1, keepdim=True) * x.mean(0)


def products(x, w):
    return F.linear(x, w).tanh() @ w


def views(x, y):
    a, b, c = x.view(2, 3, 2).permute(1, 0, 2)
    return torch.cat([a * b, c.t(), y[::2, 1:3]]) * y[0, 0] + x.expand(2, 3, 4).sum()


def windows(x, y):
    return x.flatten().unfold(0, 3, 1).exp().sum(1) + y.flatten().unfold(0, 11, 1).sin().sum()


def indexed(x, y):
    return x[torch.tensor([2, 0, 2])] * y[:, torch.tensor([1, 1, 3, 0])]


def written(x, y):
    z = torch.zeros(3, 4, dtype=x.dtype)
    row = z[2]
    z[0] = x[2] * 2
    z[2] += y[1]
    z[:, 1].mul_(3)
    return z * row


def stopped(x, y):
    with torch.no_grad():
        frozen = x.exp()
    z = x * y
    return z * z.detach() + frozen * x.exp() + x.data


def unused(x, y):
    return x * 2 + (y > 0)


def masked(x, y):
    return x[y > 0].exp().sum() * y


def branch(x, y):
    z = x * y
    if x.sum() > 0:
        z = z.sin() * x
    elif y.sum() > 0:
        z = z + y
    return z * 2


def branch_past_a_pole(x, y):
    root = (x - x.detach()).sqrt()
    return x * y + root if y.sum() > 1e6 else x * y


def converging(x, y):
    while x.abs().sum() < 60:
        x = x * (y.tanh() * 0.1 + 1.3)
    return x


def recurrent(x, w):
    h, states = x[0], []
    for t in range(70):
        h = (h @ w + x[t % 3]).tanh()
        states.append(h * 2)
    return torch.stack(states).sum(0)


def filling(x, w):
    rows = torch.zeros(50, 4, dtype=x.dtype)
    for t in range(1, 50):
        rows[t] = (rows[t - 1].clone() @ w).sin() * 0.2 + x[1]
    return rows


def nested(x, y):
    total = x.sum() * 0
    for i in range(40):
        z = x * 0.05 * (i % 4 + 1)
        while z.abs().sum() < 4:
            z = z * 1.5 + y * 0.01
        total = total + z.sin().sum() if i % 3 else total * 0.5
    return total


PROGRAMS = {
    pointwise: [(3, 4), (3, 4)],
    broadcast: [(3, 4), (4,)],
    products: [(2, 3, 4), (5, 4)],
    views: [(3, 4), (3, 4)],
    windows: [(3, 4), (3, 4)],
    indexed: [(3, 4), (3, 4)],
    written: [(3, 4), (3, 4)],
    stopped: [(3, 4), (3, 4)],
    unused: [(3, 4), (3, 4)],
    masked: [(3, 4), (3, 4)],
    branch: [(3, 4), (3, 4)],
    branch_past_a_pole: [(3, 4), (3, 4)],
    converging: [(3, 4), (3, 4)],
    recurrent: [(3, 4), (4, 4)],
    filling: [(3, 4), (4, 4)],
    nested: [(3, 4), (3, 4)],
}
each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda fn: fn.__name__)


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    with torch.enable_grad():
        yield


def assert_ran_whole(runs):
    stats = dy2st.stats()
    assert (stats.runs, stats.breaks, stats.exits, stats.eager_ops) == (runs, 0, 0, 0)


@each_program
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_result_is_one_node(program, dynamic):
    compiled = dy2st.compile(program, fullgraph=True, dynamic=dynamic)
    for sign in (1, -1):
        inputs = [(one * sign).detach().requires_grad_() for one in leaves(*PROGRAMS[program])]
        assert_close(gradients(compiled, inputs), gradients(program, inputs))
    assert dy2st.stats().runs == 2


@each_program
def test_backward_joins_the_segment(program):
    def step(*inputs):
        loss = weighted(program(*inputs))
        loss.backward()
        return loss

    ours, theirs = leaves(*PROGRAMS[program]), leaves(*PROGRAMS[program])
    compiled = dy2st.compile(step, fullgraph=True)
    for _ in range(2):
        loss = compiled(*ours)
        assert_close(loss, step(*theirs))
        assert_close([one.grad for one in ours], [one.grad for one in theirs])
    assert_ran_whole(2)
    with pytest.raises(RuntimeError, match="a second time"):
        torch.autograd.grad(loss + ours[0].sum(), ours[0])


@each_program
def test_higher_derivatives(program):
    def third(fn):
        inputs = leaves(*PROGRAMS[program])
        found = gradients(fn, inputs, create_graph=True)
        for _ in range(2):
            total = (
                sum(weighted(one.sin()) for one in found if one is not None) + inputs[0].sum() ** 3
            )
            found = torch.autograd.grad(total, inputs, create_graph=True, materialize_grads=True)
        return found

    assert_close(third(dy2st.compile(program)), third(program), rtol=1e-6, atol=1e-6)
    assert dy2st.stats().runs == 1


def test_a_second_derivative_joins_the_segment():
    def residual(points, w, v):
        x = points.detach().requires_grad_()
        u = (x @ w).tanh() @ v
        (slope,) = torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)
        (bend,) = torch.autograd.grad(slope.sum(), x, create_graph=True)
        (bend + u).square().mean().backward()
        return x.grad

    ours, theirs = leaves((6, 1), (1, 5), (5, 1)), leaves((6, 1), (1, 5), (5, 1))
    assert_close(dy2st.compile(residual, fullgraph=True)(*ours), residual(*theirs))
    assert_close([one.grad for one in ours], [one.grad for one in theirs])
    assert_ran_whole(1)


def test_batched_gradients():
    x, y = leaves((3, 4), (3, 4))
    compiled = dy2st.compile(pointwise)
    jacobian, hessian = torch.autograd.functional.jacobian, torch.autograd.functional.hessian
    assert_close(jacobian(compiled, (x, y), vectorize=True), jacobian(pointwise, (x, y)))
    assert_close(
        hessian(lambda x: compiled(x, y).sum(), x, vectorize=True),
        hessian(lambda x: pointwise(x, y).sum(), x),
    )
    rows, result = torch.randn(5, 3, 4, dtype=x.dtype), compiled(x, y)
    ours = torch.vmap(lambda row: torch.autograd.grad(result, x, row, retain_graph=True))(rows)
    assert_close(ours, torch.autograd.grad(pointwise(x, y), x, rows, is_grads_batched=True))
    assert dy2st.stats().runs == 3


def test_a_sparse_gradient():
    def through(fn):
        x, y = leaves((3, 4), (3, 4))
        F.embedding(torch.tensor([1, 1]), fn(x, y), sparse=True).sum().backward()
        return x.grad.to_dense()

    assert_close(through(dy2st.compile(lambda x, y: x * y)), through(lambda x, y: x * y))
    assert_ran_whole(1)


def test_every_tensor_that_escapes_is_on_the_way():
    def fn(x):
        trunk = x.tanh()
        hidden = trunk.exp()
        flat = hidden.view(-1)
        part = flat[2:]
        wide = x[0].expand(3, 4)
        return hidden, flat, part, wide, part.sin().sum() + (wide * trunk).sum(), trunk.cos().sum()

    def observe(fn):
        (x,) = leaves((3, 4))
        results = fn(x)
        for one in results:
            one.retain_grad()
        (results[-1] + results[-2] * 2).backward()
        return x.grad, [one.grad for one in results], [one._base is None for one in results]

    assert_close(observe(dy2st.compile(fn, fullgraph=True)), observe(fn))
    assert_ran_whole(1)


def test_results_that_share_nothing_are_freed_apart():
    x, y = leaves((3,), (3,))
    a, b = dy2st.compile(lambda x, y: (x.exp().sum(), y.sin().sum()))(x, y)
    a.backward()
    assert y.grad is None
    b.backward()
    assert_close((x.grad, y.grad), (x.exp(), y.cos()))
    with pytest.raises(RuntimeError, match="a second time"):
        a.backward()
    assert_ran_whole(1)


def test_an_input_that_eager_does_not_save_may_change():
    def observe(fn):
        x, b = leaves((3, 4), (4,))
        h = x * 1
        result = fn(h, b)
        h += result
        with torch.no_grad():
            b += 1
        return torch.autograd.grad(weighted(h), (x, b))

    def fn(h, b):
        return (h + b).sin()

    assert_close(observe(dy2st.compile(fn)), observe(fn))
    assert_ran_whole(1)


def test_a_graph_that_is_dropped_is_freed():
    h = leaves((3,))[0] * 1
    h += dy2st.compile(lambda h: (h + 1).sin())(h)
    storage = weakref.ref(h.untyped_storage())
    del h
    gc.collect()
    assert storage() is None
    assert_ran_whole(1)


@pytest.mark.parametrize("is_inside", [False, True])
def test_a_saved_tensor_may_not_change(is_inside):
    def fn(x):
        y = x.exp()
        z = y.sum()
        return z, y.add_(1) if is_inside else y

    total, y = dy2st.compile(fn)(*leaves((3,)))
    if not is_inside:
        y.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()
    assert dy2st.stats().runs >= 1


def test_a_branch_that_is_not_taken_gives_no_gradient():
    @dy2st.compile
    def fn(x, a, b):
        return (x * a if x.sum() > 0 else x * b).sum()

    for sign in (1, -1) * 5:
        a, b = leaves((3,), (3,))
        fn(torch.full((3,), sign), a, b).backward()
        assert (a.grad is None, b.grad is None) == (sign < 0, sign > 0)
    assert dy2st.stats().runs > 0


def test_what_a_branch_would_have_saved_may_change():
    x, w = leaves((3,), (3,))
    h = x.abs()
    total = dy2st.compile(lambda h, w: (h * w if h.sum() < 0 else h + w).sum())(h, w)
    h += 1
    total.backward()
    assert_close(w.grad, torch.ones_like(w))
    assert_ran_whole(1)


def test_random_programs():
    verdicts = [compare(seed) for seed in range(60)]
    assert [text for text, _ in verdicts if text] == []
    assert sum(ran for _, ran in verdicts) > 40


HOOKS = {
    "tensor": lambda w, hook: w.register_hook(hook),
    "accumulated": lambda w, hook: w.register_post_accumulate_grad_hook(hook),
    "accumulator": lambda w, hook: keep(w).register_hook(hook),
    "before the accumulator": lambda w, hook: keep(w).register_prehook(hook),
}


def keep(w):
    w.accumulator = torch.autograd.graph.get_gradient_edge(w).node
    return w.accumulator


@pytest.mark.parametrize("kind", HOOKS)
def test_a_hook_that_is_added_later_is_called(kind):
    step = dy2st.compile(lambda w: w.sin().sum().backward())
    (w,) = leaves((3,))
    kept_alive = w * 2
    step(w)
    assert_ran_whole(1)
    calls = []
    HOOKS[kind](w, lambda *_: calls.append(1))
    step(w)
    assert calls == [1] and kept_alive.requires_grad
    assert_close(w.grad, 2 * w.cos())


@pytest.mark.parametrize("use_reentrant", [False, True])
def test_checkpoint(use_reentrant):
    def fn(x, y):
        return checkpoint(pointwise, x * 2, y, use_reentrant=use_reentrant).sin()

    ours, theirs = leaves((3, 4), (3, 4)), leaves((3, 4), (3, 4))
    with dy2st.enable(threshold=1):
        for _ in range(3):
            fn(*ours).sum().backward()
    for _ in range(3):
        fn(*theirs).sum().backward()
    assert_close([one.grad for one in ours], [one.grad for one in theirs])
    assert dy2st.stats().runs >= 3


def test_a_long_backward_pass_gives_its_gradients_as_it_goes():
    layers = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    node = dy2st.compile(layers, fullgraph=True)(torch.randn(2, 1024)).grad_fn
    count = 0
    while node is not None:
        count += 1
        node = next((one for one, _ in node.next_functions if not hasattr(one, "variable")), None)
    assert count == 4


def test_a_training_loop_compiles_one_step():
    def train(w, x):
        for _ in range(50):
            w.grad = None
            (x @ w).tanh().square().mean().backward()
            with torch.no_grad():
                w -= 0.1 * w.grad
        return w

    (ours,), (theirs,), x = leaves((4, 2)), leaves((4, 2)), torch.randn(8, 4).double()
    assert_close(dy2st.compile(train, fullgraph=True)(ours, x), train(theirs, x))
    assert dy2st.stats().compiles <= 3 and dy2st.stats().runs >= 25


def test_autocast():
    def through(fn):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 4))
        with torch.autocast("cpu", torch.bfloat16):
            result = fn(net)(torch.randn(5, 8))
        result.float().square().sum().backward()
        return result, [one.grad for one in net.parameters()]

    assert_close(through(dy2st.compile), through(lambda net: net), rtol=2e-2, atol=2e-2)
    assert_ran_whole(1)
