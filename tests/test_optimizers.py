"""Gradients as fields, and torch's optimizers and schedules traced from their own source."""

import copy
import warnings
from functools import partial

import pytest
import torch
import transformers
from support import assert_matches_eager, assert_same, attempt
from torch import nn, optim
from torch.optim import lr_scheduler

import dy2st


def leaves(*gradients):
    made = [torch.arange(3.0).add(i).requires_grad_() for i in range(len(gradients))]
    for leaf, gradient in zip(made, gradients, strict=True):
        leaf.grad = None if gradient is None else torch.full((3,), gradient)
    return made


def assert_gradients_match(function, *makers, fullgraph=True):
    compiled = dy2st.compile(torch.no_grad()(function), fullgraph=fullgraph)
    for make in [*makers, *makers]:
        seen = []
        for run in torch.no_grad()(function), compiled:
            args = make()
            seen.append((attempt(run, *args), [(x.detach(), x.grad) for x in args]))
        assert_same(seen[1], seen[0])


def accumulate(a, b):
    for leaf in a, b:
        if leaf.grad is None:
            leaf.grad = leaf * 2
        else:
            leaf.grad.add_(leaf)
    return a.grad is b.grad, a.grad


def swap(a, b):
    a.grad, b.grad = b.grad, a.grad


def delete(a, b):
    old = a.grad
    del a.grad
    b.grad = a + 1
    b.grad = None
    return old, a.grad


def of_a_new_tensor(a, b):
    made = a + b
    before = made.grad
    made.grad = a.grad
    a.grad = made
    return before, made.grad


def in_a_branch(a, b):
    if a.sum() > 4:
        a.grad = b * 3
    if b.sum() > 4:
        b.grad = None


def in_a_loop(a, b):
    a.grad = b + 1
    while a.grad.sum() < 100:
        a.grad = a.grad * 2


@pytest.mark.parametrize(
    "function", [accumulate, swap, delete, of_a_new_tensor, in_a_branch, in_a_loop]
)
def test_a_gradient_is_a_field(function):
    assert_gradients_match(
        function,
        lambda: leaves(None, None),
        lambda: leaves(1.0, None),
        lambda: leaves(1.0, 2.0),
        lambda: leaves(1.0, 2.0)[::-1],
        lambda: leaves(1.0) * 2,
    )


@pytest.mark.parametrize(
    "wrong", [lambda x: x, lambda x: x[:2], lambda x: x.double(), lambda x: 1.0, lambda x: x[None]]
)
def test_a_wrong_gradient_raises_as_in_eager(wrong):
    def assign(a, b):
        b.grad = None
        a.grad = wrong(a)

    assert_gradients_match(assign, lambda: leaves(1.0, 2.0), fullgraph=False)


def test_the_gradient_of_a_tensor_that_is_no_leaf_warns():
    read = dy2st.compile(lambda x: x.grad)
    (leaf,) = leaves(1.0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read(leaf) is leaf.grad
    with pytest.warns(UserWarning, match="not a leaf"):
        assert read(leaf * 2) is None


def parameters(dtypes=(torch.float32,) * 3):
    torch.manual_seed(0)
    made = [torch.randn(5, 4).t(), torch.randn(7), torch.randn(())]
    return [nn.Parameter(x.to(dtype)) for x, dtype in zip(made, dtypes, strict=True)]


def state_of(optimizer):
    state = optimizer.state_dict()
    weights = [p for group in optimizer.param_groups for p in group["params"]]
    tensors = [*weights, *(x for one in state["state"].values() for x in one.values())]
    versions = [x._version for x in tensors if torch.is_tensor(x)]
    return [(p.detach(), p.grad) for p in weights], state, versions


def train(make_step, *, steps=5, fullgraph=True, weights=parameters):
    """Compare each step with eager's, on gradients that eager fills. Gives the compiles of each."""
    dy2st.reset()
    ours, theirs = weights(), weights()
    (optimizer, step), (reference, eager_step) = make_step(ours), make_step(theirs)
    step = dy2st.compile(step, fullgraph=fullgraph)
    compiles = []
    for _ in range(steps):
        for mine, other in zip(ours, theirs, strict=True):
            other.grad = torch.randn_like(other)
            mine.grad = other.grad.clone()
        before = dy2st.stats()
        assert_same((step(), state_of(optimizer)), (eager_step(), state_of(reference)))
        assert dy2st.stats().runs > before.runs
        compiles.append(dy2st.stats().compiles - before.compiles)
    return compiles


def stepping(kind, **options):
    def make_step(weights):
        groups = [{"params": weights[:2]}, {"params": weights[2:], "lr": 0.05}]
        optimizer = kind(groups, lr=0.01, **options)

        def step():
            optimizer.step()
            optimizer.zero_grad()

        return optimizer, step

    return make_step


MAIN_OPTIMIZERS = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.1, "maximize": True}),
    (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    (optim.Adam, {}),
    (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
    (optim.AdamW, {"weight_decay": 0.1}),
]
OTHER_OPTIMIZERS = [
    (optim.RMSprop, {}),
    (optim.RMSprop, {"momentum": 0.9, "centered": True, "weight_decay": 0.1}),
    (optim.Adagrad, {"lr_decay": 0.1}),
    (optim.Adadelta, {}),
    (optim.Adamax, {}),
    (optim.NAdam, {}),
    (optim.RAdam, {}),
    (optim.ASGD, {}),
]


@pytest.mark.parametrize("foreach", [None, True])
@pytest.mark.parametrize(("kind", "options"), MAIN_OPTIMIZERS + OTHER_OPTIMIZERS)
def test_an_optimizer_compiles_at_most_twice(kind, options, foreach):
    assert sum(train(stepping(kind, foreach=foreach, **options))[2:]) == 0


@pytest.mark.parametrize(("kind", "options"), MAIN_OPTIMIZERS)
def test_a_fused_optimizer(kind, options):
    assert sum(train(stepping(kind, fused=True, **options))[2:]) == 0


@pytest.mark.parametrize("foreach", [None, True])
def test_gradients_are_zeroed_in_place(foreach):
    def make_step(weights):
        optimizer = optim.SGD(weights, foreach=foreach)
        return optimizer, partial(optimizer.zero_grad, set_to_none=False)

    train(make_step, steps=2)


def test_parameters_of_several_dtypes():
    dtypes = torch.float32, torch.float64, torch.float32
    train(stepping(optim.Adam, foreach=True), weights=lambda: parameters(dtypes))


@pytest.mark.parametrize("foreach", [None, False])
@pytest.mark.parametrize(
    "clip",
    [
        partial(nn.utils.clip_grad_norm_, max_norm=1.0),
        partial(nn.utils.clip_grad_norm_, max_norm=100.0, error_if_nonfinite=True),
        partial(nn.utils.clip_grad_norm_, max_norm=1.0, norm_type="inf"),
        partial(nn.utils.clip_grad_value_, clip_value=0.5),
    ],
)
def test_clipping(clip, foreach):
    def make_step(weights):
        return optim.SGD(weights), lambda: clip(iter(weights), foreach=foreach)

    assert sum(train(make_step, steps=2)) == 1


def scheduled(make_schedule):
    def make_step(weights):
        optimizer = optim.AdamW(weights, lr=0.1)
        schedule = make_schedule(optimizer)

        def step():
            optimizer.step()
            schedule.step()
            return schedule.get_last_lr(), schedule.last_epoch

        return optimizer, step

    return make_step


# Each may compile once more for each branch of its formula.
@pytest.mark.parametrize(
    ("make_schedule", "most"),
    [
        (lambda o: lr_scheduler.ExponentialLR(o, 0.9), 2),
        (lambda o: lr_scheduler.LambdaLR(o, lambda step: (step + 1) ** -0.5), 2),
        (lambda o: lr_scheduler.CosineAnnealingLR(o, 100), 2),
        (lambda o: lr_scheduler.LinearLR(o, total_iters=100), 2),
        (lambda o: lr_scheduler.PolynomialLR(o, total_iters=100, power=2), 2),
        (lambda o: lr_scheduler.OneCycleLR(o, 0.1, total_steps=30), 3),
        (lambda o: lr_scheduler.StepLR(o, 3), 5),
        (lambda o: lr_scheduler.MultiStepLR(o, [3, 9]), 5),
        (lambda o: lr_scheduler.CosineAnnealingWarmRestarts(o, 4), 3),
        (lambda o: transformers.get_linear_schedule_with_warmup(o, 4, 100), 3),
        (lambda o: transformers.get_cosine_schedule_with_warmup(o, 4, 100), 3),
        (lambda o: transformers.get_inverse_sqrt_schedule(o, 4), 3),
    ],
)
def test_a_schedule_does_not_compile_for_each_rate(make_schedule, most):
    assert sum(train(scheduled(make_schedule), steps=14)) <= most


def test_a_profiler_sees_the_optimizers_ranges():
    weights = parameters()
    _, step = stepping(optim.SGD)(weights)
    step = dy2st.compile(step)
    step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        step()
    assert "Optimizer.step#SGD.step" in {event.name for event in profile.events()}


def test_a_break_inside_a_step():
    def make_step(weights):
        optimizer = optim.Adam(weights)
        optimizer.register_step_pre_hook(dy2st.skip(lambda *args: None))
        return optimizer, optimizer.step

    train(make_step, fullgraph=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: torch._foreach_add_(a, b, alpha=2) is a,
        lambda a, b: torch._foreach_sub(a, [1, 2.5]),
        lambda a, b: torch._foreach_mul(a, b[1].sum()),
        lambda a, b: torch._foreach_pow(2.0, a),
        lambda a, b: torch._foreach_maximum(a, b),
        lambda a, b: torch._foreach_minimum_(a, 0.0),
        lambda a, b: torch._foreach_lerp(a, b, [0.25, 0.75]),
        lambda a, b: torch._foreach_addcdiv_(a, a, b, [2.0, 3.0]),
        lambda a, b: torch._foreach_norm(a, 1, dtype=torch.float64),
        lambda a, b: torch._foreach_copy_(a, b),
    ],
)
def test_calls_on_lists(function):
    lists = [[torch.randn(3, 2).t(), torch.randn(4).double()] for _ in range(2)]
    assert_matches_eager(function, lists)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: torch._foreach_add_(a, a[:1]),
        lambda a: torch._foreach_add_(a, 1, alpha=2),
        lambda a: torch._foreach_add_(a, a[0]),
        lambda a: torch._foreach_add_(a, a[::-1]),
        lambda a: torch._foreach_addcmul_(a, a, a, a),
        lambda a: torch._foreach_mul_(a, "2"),
        lambda a: torch._foreach_neg([]),
        lambda a: torch._foreach_norm([a[0][:0]], float("inf")),
    ],
)
def test_wrong_calls_on_lists(function):
    def program(a):
        a[0].add_(1)
        return function(a)

    assert_matches_eager(program, ([torch.ones(3), torch.ones(4)],), fullgraph=False)


def test_one_segment_serves_every_model():
    @dy2st.compile(fullgraph=True)
    def step(model, optimizer):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    dy2st.reset()
    models = [nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)) for _ in range(3)]
    models[2][1].weight = models[2][0].weight
    for first, compiles in zip(models, [2, 2, 4], strict=True):
        model, twin = copy.deepcopy(first), copy.deepcopy(first)
        optimizer, reference = optim.Adam(model.parameters()), optim.Adam(twin.parameters())
        for _ in range(2):
            for weight in *model.parameters(), *twin.parameters():
                weight.grad = weight.detach() * 9
            step(model, optimizer)
            step.__wrapped__(twin, reference)
        assert_same(state_of(optimizer), state_of(reference))
        assert dy2st.stats().compiles == compiles
