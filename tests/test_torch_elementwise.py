"""Elementwise operators: values, promotion, strides and special values."""

import itertools
import random

import pytest
import torch
from torch_oracle import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    LAYOUTS,
    NAN,
    NUMBERS,
    check,
    check_calls,
    sample,
)

BITS = (*INTEGERS, torch.bool)


def rows(dtypes, *sources):
    return [pytest.param(source, dtypes, id=source) for source in sources]


def methods(names, argument=""):
    return [f"x.{name}({argument})" for name in names.split()]


UNARY = [
    *rows(DTYPES, *methods("sign reciprocal sqrt rsqrt exp exp2 expm1 log log1p sin cos tan tanh")),
    *rows(DTYPES, *methods("erf sigmoid isnan isinf isfinite logical_not")),
    *rows(DTYPES, "x + 2", "2.5 * x", "x + True", "x / 4", "3 / x", "x > 1", "x <= 0.5", "x != 0"),
    *rows(NUMBERS, *methods("neg abs square floor ceil round trunc relu"), "-x", "abs(x)", "1 - x"),
    *rows(NUMBERS, *(f"x ** {p}" for p in (0, 1, 2, 3, 4, 5, 0.5, -0.5, -1.0, -2.0, 1.5))),
    *rows(NUMBERS, "x.clamp(-1, 2)", "x.clamp(min=0.5)", "x.clamp_max(1)", "x.clip(3, 1)"),
    *rows(NUMBERS, "2.0 ** x", "torch.where(x > 0, x, 0.5)", "torch.where(x > 0, 1, 2)"),
    *rows(NUMBERS, "x // 3", "x % -3", "7 // x", "7 % x", "x.fmod(2)", "x.log2()", "x.log10()"),
    *rows(BITS, "~x", "x & 6", "True | x", "x ^ True"),
    *rows(INTEGERS, "x << 3", "x >> 1", "x << 30", "x >> 0"),
    *rows(FLOATS, *(f"F.{name}(x)" for name in "gelu silu mish selu elu relu6 softplus".split())),
    *rows(
        FLOATS, *(f"F.{name}(x)" for name in "hardsigmoid hardswish hardtanh leaky_relu".split())
    ),
    *rows(FLOATS, "F.logsigmoid(x)", "F.gelu(x, approximate='tanh')", "F.softplus(x, 2, 3)"),
    *rows(FLOATS, "F.threshold(x, 0.5, 9)", "F.elu(x, 0.3)", "x.frac()", "x.nan_to_num(posinf=7)"),
]

BINARY = [
    *rows(DTYPES, *(f"x {op} y" for op in "+ * / == != < <= > >=".split())),
    *rows(DTYPES, *methods("minimum maximum fmin fmax logical_and logical_or logical_xor", "y")),
    *rows(DTYPES, "torch.where(x > 0, x, y)", "x.where(y > 0, y)", "torch.max(x, y)"),
    *rows(NUMBERS, "x - y", "x.add(y, alpha=3)", "torch.sub(x, y, alpha=2)", "torch.rsub(x, y)"),
    *rows(NUMBERS, "x.div(y, rounding_mode='trunc')", "x.clamp(min=y)", "x.addcmul(y, x, value=2)"),
    *rows(NUMBERS, "x // y", "x % y", "x.fmod(y)", "x.div(y, rounding_mode='floor')"),
    *rows(BITS, "x & y", "x | y", "x ^ y"),
    *rows(FLOATS, "x ** y", "x.logaddexp(y)", "x.addcdiv(x, y, value=-0.5)"),
]

SHAPES = [(), (1,), (19,), (3, 5), (3, 1), (2, 3, 4, 5), (2, 1, 3, 1), (2, 4, 1, 1), (0, 3)]
SPECIAL = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 0.5, -2.5, 3.0, 1e-30, 100.0, -100.0]


@pytest.mark.parametrize(("source", "dtypes"), UNARY)
def test_unary(source, dtypes):
    rng = random.Random(source)
    for seed, dtype in enumerate(DTYPES * 2):
        x = sample(rng.choice(SHAPES), dtype, rng.choice(LAYOUTS), seed)
        check(source, x, compiles=dtype in dtypes, runs=x.numel() > 0)


@pytest.mark.parametrize(("source", "dtypes"), BINARY)
def test_binary(source, dtypes):
    rng = random.Random(source)
    for seed, pair in enumerate(itertools.product(DTYPES, repeat=2)):
        shape = rng.choice(SHAPES)
        other = [rng.choice([size, size, 1]) for size in shape[rng.randint(0, len(shape)) // 2 :]]
        shapes = rng.sample([shape, rng.choice([shape, other, ()])], 2)
        x, y = (sample(shapes[i], pair[i], rng.choice(LAYOUTS), 2 * seed + i) for i in (0, 1))
        check(source, x, y, compiles=set(pair) <= set(dtypes), runs=0 not in shape)


@pytest.mark.parametrize(("source", "dtypes"), UNARY + BINARY)
def test_one_compile_serves_other_sizes(source, dtypes):
    rng = random.Random(source)
    dtype, layout = rng.choice(dtypes), rng.choice(["contiguous", "permuted"])
    shapes = [(2, 3, 4), (5, 2, 37), (3, 3, 3)]
    check_calls(source, [(sample(s, dtype, layout), sample(s[1:], dtype, seed=1)) for s in shapes])


@pytest.mark.parametrize(("source", "dtypes"), UNARY)
def test_unary_special_values(source, dtypes):
    # Eager's own vector and scalar loops disagree on these.
    is_settled = not any(name in source for name in ("gelu", "elu(", "** 0.5", "** -0.5"))
    for dtype in set(dtypes) & set(FLOATS):
        values = SPECIAL if is_settled else [value for value in SPECIAL if abs(value) != INF]
        x = torch.tensor(values, dtype=dtype)
        check(source, x, runs="7 " not in source, signed_zeros=is_settled)


@pytest.mark.parametrize(("source", "dtypes"), BINARY)
def test_binary_special_values(source, dtypes):
    is_settled = not any(name in source for name in ("min", "max"))
    for dtype in set(dtypes) & set(FLOATS):
        x = torch.tensor([value for value in SPECIAL if value != 1e-30], dtype=dtype)
        check(source, x[:, None], x, signed_zeros=is_settled)


@pytest.mark.parametrize("weight", ["0.25", "0.75", "y.sigmoid()"])
def test_lerp(weight):
    for dtype in FLOATS:
        check(f"x.lerp(y, {weight})", sample((4, 5), dtype), sample((5,), dtype, seed=1))


@pytest.mark.parametrize(
    "source",
    ["x += y; x", "x -= y; x", "x *= y; x", "x /= y; x", "x //= y; x", "x %= y; x", "x &= y; x"]
    + ["x.lt_(y)", "x.copy_(y)", "x.clamp_(max=y)", "torch.mul(y, y, out=x)", "x.sqrt_()"],
)
def test_targets_take_only_eagers_casts(source):
    for seed, (a, b) in enumerate(itertools.product(DTYPES, repeat=2)):
        x, y = sample((3, 4), a, "gapped", seed), sample((3, 4), b, seed=seed + 1)
        check(source, x, y, compiles=a == b == (torch.int64 if "&" in source else torch.float32))


@pytest.mark.parametrize(
    "source",
    ["x + 2**31", "x > 2**40", "x * 2**70", "x.float() * 1e300", "x.float().fill_(1e300)"]
    + ["x.clamp(max=2**40)", "x.add(1, alpha=0.5)", "x.add(1, alpha=True)", "x ** -1", "x - True"]
    + [
        "x // 0",
        "x << 31",
        "x >> -1",
        "x >> x",
        "x % (x - x)",
        "x.clamp()",
        "x.div(2, rounding_mode='up')",
        "x + None",
    ]
    + ["x.add_(1, out=x)", "x.sin(out=x)", "x + x[:2]", "x[:1].add_(x)", "torch.eq(1, x)"],
)
def test_edge_arguments_act_as_in_eager(source):
    check(source, sample((3,), torch.int32), compiles=False)


def test_integer_extremes():
    x = torch.tensor([2**63 - 1, -(2**63) + 1, 2**53 + 1, -7])
    check("x // 3, x % -1000, x + 1, x * x, x // -1, x.abs(), x ** 3, x == 2**53", x)


def test_remainder_of_a_huge_quotient_is_still_exact():
    check("x % y, x // y", torch.tensor([1e30, 7.0]), torch.tensor([0.3, 2.0]))


def test_foreign_operand_gets_its_turn():
    class Foreign:
        def __radd__(self, other):
            return other * 3

    foreign = Foreign()
    check(lambda x: (x + foreign, x == None), sample((3,)))  # noqa: E711
