"""Gradients as fields, and torch's optimizers and schedules traced from their own source."""

import warnings

import pytest
import torch
from support import assert_same, attempt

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
