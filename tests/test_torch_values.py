"""Operators whose numbers, or whose sizes, are known only at run time."""

import pytest
import torch
from torch_oracle import DTYPES, INF, NAN, check, check_calls, check_outcomes, sample

import dy2st

# fmt: off
WITH_ANY_NUMBER = [
    "x + y", "y - x", "x * y", "x / y", "y / x", "x > y", "x == y", "x.clamp(max=y)",
    "x.masked_fill(x > 0, y)", "torch.where(x > 0, x, y)", "x[1] = y; x", "x.fill_(y)",
    "torch.full((2,), y)", "torch.full_like(x, y)", "torch.tensor(y)", "x.new_tensor([1, y])",
    "torch.tensor([[y, 2], [True, y]])", "x.float().add(x, alpha=y)", "x.float().abs() ** y",
    "y ** x.float()", "torch.addcmul(x * 0.5, x, x, value=y)", "x.float().lerp(x * 2.0, y)",
    "torch.arange(y)", "torch.arange(9, y, -2)", "torch.arange(0, 20, y)",
    "torch.linspace(1, y, 5)", "F.leaky_relu(x.float(), y)",
]

WITH_AN_INT = [
    "x[y]", "x[:, -y]", "x[y - 2]", "x[:y]", "x[y:]", "x[:, -y:]", "x[y : y + 1]", "x[y : y + 2]",
    "x[: y + 1 : y]", "x[[y, 0]]", "x.select(1, y)", "x.narrow(1, y, y)", "x.roll(y, 1)",
    "x.tril(y)", "x.diagonal(y)", "x.unfold(1, y, 1)", "x.repeat(y, 1)", "x.repeat_interleave(y)",
    "x[y] = 1; x", "x[:, y] += x[:, 0]; x", "x[y] = x[y - 1]; x", "x[:, :y] *= 2; x",
    "x[[y]] = 3; x", "x[[y, 0]] = 3; x", "torch.zeros(y, 2)", "x.new_ones((2, y))", "torch.eye(y)",
    "F.pad(x, (1, y))", "x.topk(y)", "x[:y].sum(0)", "x[:, :y].softmax(1)", "x[:y] @ x.t()",
    "torch.zeros(torch.Size([y, 2])), torch.Size([y, 3]).numel()", "x[:y].shape, x[:y].stride()",
]

SIZED_BY_VALUES = [
    "x[x > 0]", "x[x[:, 0] > 0]", "x[:, x[0] > 0]", "(x > 0).nonzero()", "(x[0] > 0).nonzero()",
    "torch.where(x > 0)", "torch.nonzero(x[0] > 0, as_tuple=True)", "x.masked_select(x[0] > 0)",
    "x[torch.where(x > 0)]", "x[x > 0] = 1; x", "x[x > 0] *= 2; x", "x[x[:, 0] > 0] += 1; x",
    "x[x > 0] = torch.arange((x > 0).sum()).float(); x", "x.relu().long().unique()",
    "x[x > 0].long().unique(return_inverse=True, return_counts=True)",
    "(x > 0).unique(return_inverse=True)", "x.long().unique_consecutive(True, True)",
    "x.repeat_interleave((x[0] > 0) * 2, 1)", "torch.repeat_interleave(x[0].relu().int())",
    "x[: (x[:, 0] > 0).sum()]", "torch.arange((x > 0).sum().item())", "len(x[x > 0])",
    "x.repeat_interleave((x[0] > 0).sum(), 0)",
]

ON_THE_CHOSEN_ROWS = [
    "x * 2 + x[:, :1]", "x + torch.arange(5)", "x.t() @ x", "x @ x.t()", "x.sum(), x.mean(0)",
    "x.softmax(0)", "x.logsumexp(0)", "x.norm(dim=0)", "(x > 1).any(0), (x > 1).all()",
    "x.cumsum(0)", "x.flip(0), x.roll(2, 0)", "torch.cat([x, x[1:]])", "torch.stack([x, x], 1)",
    "x.reshape(-1), x.flatten(), x.view(-1, 5)", "x[:2], x[2:], x[::2]", "x.double().clone()",
    "x[x.sum(1).argsort()]", "x[x > 1]", "F.layer_norm(x, (5,))", "F.pad(x, (0, 0, 1, 1))",
    "x.shape, x.numel(), x.stride()", "x.contiguous() is x, x + 1",
]

AS_NUMBERS = [
    "x[0, 0].item()", "int(x[0, 1])", "float(x[1:2, 1])", "bool(x[0, 0])", "x[0, :1].is_nonzero()",
    "x.tolist()", "x[0, 0].tolist()", "torch.equal(x, x.double())", "x[0].equal(x[1])",
    "x.equal(x[0])",
    "(x * 1.0).allclose(x + 1e-3, atol=0.1)", "torch.allclose(x * 1.0, x * 1.1)",
    "x.double() * x[0, 0].item()", "torch.full((2,), x[0, 0])", "x.long()[0, 0].__index__()",
]
# fmt: on


@pytest.mark.parametrize("source", WITH_ANY_NUMBER)
@pytest.mark.parametrize("numbers", [(2, 3, 7), (2.5, 0.5, 6.25)], ids=["int", "float"])
def test_one_compile_serves_other_numbers(source, numbers):
    for dtype in (torch.float32, torch.int32):
        check_calls(source, [(sample((3, 4), dtype), number) for number in numbers])


@pytest.mark.parametrize("source", WITH_ANY_NUMBER)
def test_extreme_numbers_act_as_in_eager(source):
    # Eager would try to make these ranges.
    large = [] if "arange" in source else [2**40, 1e300]
    numbers = [3, 0, -1, 2.5, -0.5, -0.0, INF, NAN, True, *large]
    for dtype in (torch.float32, torch.int32):
        check_outcomes(source, [(sample((3, 4), dtype), number) for number in numbers])


@pytest.mark.parametrize("source", WITH_AN_INT)
def test_one_compile_serves_other_ints(source):
    x, source = sample((9, 10)), f"x = x * 2; {source}, x"
    check_calls(source, [(x, n) for n in (2, 4, 3)])
    check_calls(f"y = y.item(); {source}", [(x, torch.tensor(n)) for n in (2, 4, 3)])


@pytest.mark.parametrize("source", WITH_AN_INT)
def test_ints_at_the_edges_act_as_in_eager(source):
    x, numbers = sample((4, 5)), (2, 0, 1, 3, 4, 5, 6, -1, -4, -5, -6)
    check_outcomes(source, [(x, n) for n in numbers])
    check_outcomes(f"y = y.item(); {source}", [(x, torch.tensor(n)) for n in numbers])


@pytest.mark.parametrize(
    "source", ["x.expand(y, y, y, 4, 5)", "torch.ones(y, y, y, 0)", "x.repeat(y, y, y)"]
)
def test_sizes_that_overflow_raise_as_in_eager(source):
    x, source, numbers = sample((4, 5)), f"{source}.shape, x + 1", (2, 2**30, 2**31 - 1)
    check_outcomes(source, [(x, n) for n in numbers])
    check_outcomes(f"y = y.item(); {source}", [(x, torch.tensor(n).int()) for n in numbers])


def with_few_or_many_positives():
    """Matrices with some, none, one and all of their elements positive."""
    x = sample((6, 5))
    one = -x.abs()
    one[0, 0] = 3
    return [(x,), (-x.abs(),), (one,), (x.abs(),), (sample((9, 5), seed=1),)]


@pytest.mark.parametrize("source", SIZED_BY_VALUES)
def test_size_from_values(source):
    check_calls(source, with_few_or_many_positives())
    check(source, sample((6, 5), layout="permuted", seed=1))


@pytest.mark.parametrize("source", ON_THE_CHOSEN_ROWS)
def test_any_number_of_rows_is_served(source):
    check_calls(f"x = x[x[:, 0] > 0]; {source}", with_few_or_many_positives())


@pytest.mark.parametrize("source", ["x.max()", "x.argmax(0)", "x[0]", "x[-1:]", "x.squeeze()"])
def test_what_needs_rows_acts_as_in_eager(source):
    source = f"x = x[x[:, 0] > 0]; {source}"
    check(source, sample((9, 5), seed=1))
    check_outcomes(source, with_few_or_many_positives())


@pytest.mark.parametrize("source", AS_NUMBERS)
def test_values_become_numbers(source):
    for dtype in DTYPES:
        check(f"{source}, x + x", sample((3, 4), dtype))


@pytest.mark.parametrize(
    "source",
    ["x.sort()", "x.sort(descending=True)", "x.argsort()", "x.sort(stable=True)", "x.topk(7)"]
    + ["x.topk(40, largest=False).values", "x.unique(return_inverse=True)", "x.unique()"],
)
def test_ties_come_out_as_eagers_do(source):
    x = sample((200,))
    for tied in (x.round(), x.round() + 0, x.masked_fill(x > 2, NAN), x * (x > 0)):
        check(source, tied, compiles=False, signed_zeros=True)


def test_ties_cost_nothing_where_their_order_goes_unused():
    x = sample((200,)).round() + 0
    check("x.topk(20).values + 1, x.sort()[0] + 1", x)
    assert dy2st.stats().runs == 1


@pytest.mark.parametrize(
    ("source", "library_calls"),
    [("x.masked_fill(x < 0, -INF).sort().indices + 1", 1), ("x.long().argsort() + 1", 1)]
    + [("x.int().topk(50)", 1), ("x.long().sort().values", 0), ("(x * 1e9).long().sort()", 0)],
)
def test_likely_ties_are_left_to_a_library_call(source, library_calls):
    check(source, sample((200,)))
    assert (dy2st.stats().runs, dy2st.stats().library_calls) == (1, library_calls)
