"""Guards that have become machine code see every change that the others see."""

import random
import sys
import types

import pytest
import torch
from cases import run
from test_cases import CASES

import dy2st
from dy2st import _core


@pytest.fixture(autouse=True)
def at_once():
    dy2st.reset()
    usual = _core.set_checks_before_shortcut(1)
    yield
    _core.set_checks_before_shortcut(usual)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    want = run.observe(CASES[name], lambda f: f)
    assert run.difference(run.observe(CASES[name], dy2st.compile), want) is None


class Plain:
    pass


def read(x, owner, space):
    return x * getattr(owner, "scale", 2.0) + space.get("shift", 3.0)


@pytest.mark.parametrize("make", [Plain, lambda: types.ModuleType("m"), torch.nn.Identity])
@pytest.mark.parametrize("seed", range(6))
def test_dicts_that_grow_shrink_and_are_replaced(make, seed):
    rng = random.Random(seed)
    compiled = dy2st.compile(read, fullgraph=True)
    names = [sys.intern(f"name{i}") for i in range(rng.choice([3, 20, 300]))]
    x, owner, space = torch.ones(2), make(), {}
    for _ in range(300):
        name = rng.choice(names) if rng.random() < 0.7 else None
        value = rng.choice([5.0, 7.0])
        if (choice := rng.random()) < 0.55:
            setattr(owner, name or "scale", value)
            space[name or "shift"] = value
        elif choice < 0.95:
            vars(owner).pop(name or "scale", None)
            space.pop(name or "shift", None)
        else:
            owner, space = make(), dict(reversed(space.items()))
        for _ in range(rng.choice([1, 3])):
            assert torch.equal(compiled(x, owner, space), read(x, owner, space))
    assert dy2st.stats().runs >= 300


def test_a_key_that_is_equal_but_another_object():
    compiled, space = dy2st.compile(read, fullgraph=True), {}
    assert [compiled(torch.ones(()), None, space).item() for _ in range(3)] == [5.0] * 3
    space["".join(["shi", "ft"])] = 1.0
    assert [compiled(torch.ones(()), None, space).item() for _ in range(3)] == [3.0] * 3
