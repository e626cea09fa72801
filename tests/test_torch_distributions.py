"""Python code that torch runs around its operators: argument checks, and einsum's path search."""

import pytest
import torch
from support import assert_matches_eager, attempt
from torch import distributions
from torch_oracle import check, sample

import dy2st

DENSITIES = {
    "Normal": lambda p, x: distributions.Normal(p - 1, p).log_prob(x),
    "HalfCauchy": lambda p, x: distributions.HalfCauchy(p).log_prob(x),
    "Bernoulli": lambda p, x: distributions.Bernoulli(logits=p).log_prob(x),
    "Categorical": lambda p, x: distributions.Categorical(logits=p).log_prob(x.long()),
    "Exponential": lambda p, x: distributions.Exponential(p).log_prob(x),
}
GOOD = torch.tensor([0.5, 1.0, 2.0]), torch.tensor([1.0, 0.0, 1.0])


@pytest.mark.parametrize("name", DENSITIES)
def test_a_density_compiles_whole(name):
    assert_matches_eager(DENSITIES[name], GOOD)


@pytest.mark.parametrize("name", DENSITIES)
@pytest.mark.parametrize("position", [0, 1])
def test_a_bad_argument_raises_eagers_error(name, position):
    compiled = dy2st.compile(DENSITIES[name])
    compiled(*GOOD)
    args = list(GOOD)
    args[position] = torch.tensor([1.0, torch.nan, -1.0])
    want = attempt(DENSITIES[name], *args)
    assert want[0] is ValueError and attempt(compiled, *args) == want


def test_the_checks_take_only_bools():
    check("torch._is_all_true(x > 0), torch._is_any_true(x > 0)", sample((3, 2)))
    check("torch._is_all_true(x)", sample((3,)), compiles=False)


def test_a_subclass_of_property_keeps_its_getter():
    class Lazy(property):
        pass

    def getter(self):
        """Text."""

    def f(x):
        made = Lazy(getter)
        return x + 1, made.fget is getter, made.__doc__, isinstance(made, property)

    assert_matches_eager(f, (torch.ones(2),))
    assert dy2st.compile(lambda x: (x + 1, Lazy(getter)))(torch.ones(2))[1].fget is getter


@pytest.mark.parametrize("searches", [True, False])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [("i,aij,j->a", [(4,), (5, 4, 4), (4,)]), ("ab,bc,cd->da", [(9, 2), (2, 9), (9, 2)])],
)
def test_einsum_of_three(equation, shapes, searches):
    assert torch.backends.opt_einsum.is_available()
    with torch.backends.opt_einsum.flags(enabled=searches):
        check(f"torch.einsum('{equation}', x, y, z)", *map(sample, shapes))
