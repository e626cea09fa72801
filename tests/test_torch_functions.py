"""Elementary, special and integer functions, over their whole ranges."""

import math

import pytest
import torch
from torch_oracle import FLOATS, INF, INTEGERS, NAN, check, program

import dy2st

EDGES = [0.0, -0.0, INF, -INF, NAN, 1.0, -1.0, 2.0, -2.0, 0.5, 8.0, -8.0]

# Eager's float64 result is the reference. `floor` is the size below which errors are absolute:
# eager's own are, near that function's zeros.
ACCURATE = [
    *((f"x.{name}()", 0) for name in "tan asin acos atan asinh acosh atanh sinh cosh".split()),
    *((f"x.{name}()", 0) for name in "exp2 log2 log10 erfc erfinv i0".split()),
    *((f"torch.special.{name}(x)", 0) for name in "ndtri i0e i1e i1".split()),
    *((f"x.{name}(x.flip(0))", 0) for name in "atan2 hypot".split()),
    ("torch.special.erfcx(x.clamp(min=-2))", 0),
    ("torch.special.log_ndtr(x.clamp(max=2))", 0),
    ("x.logaddexp2(x.flip(0))", 1),
    ("x.abs().lgamma()", 0),
    ("x.lgamma()", 4),
    ("x.abs().digamma()", 4),
    ("x.clamp(-3.5, -3).digamma()", 4),
]

EXACT = ["x.copysign(y)", "x.nextafter(y)", "x.fmod(y)", "x % y", "x.frexp()", "x.signbit()"]


def wide_range(dtype):
    """Every size of float, and more of them near 0, near 1 and up to where e^x overflows."""
    generator = torch.Generator().manual_seed(0)
    unit = torch.rand(6, 2000, dtype=torch.float64, generator=generator)
    limits = torch.finfo(dtype)
    least, most = math.log(limits.tiny * limits.eps), math.log(limits.max)
    sizes = [(least + (most - least) * unit[0]).exp(), unit[1], 20 * unit[2], (most - 1) * unit[3]]
    sizes += [1 - limits.eps ** unit[4], 1 + limits.eps ** unit[5]]
    return torch.cat([*sizes, *(-size for size in sizes), torch.tensor(EDGES)]).to(dtype)


def compiled(source, *args):
    dy2st.reset()
    result = dy2st.compile(program(source, len(args)), fullgraph=True)(*args)
    assert dy2st.stats().runs == 1
    return result


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(("source", "floor"), ACCURATE)
def test_error_is_a_few_ulp(source, floor, dtype):
    x, limits, f = wide_range(dtype), torch.finfo(dtype), program(source, 1)
    if dtype == torch.float64 and ("erfinv" in source or "ndtri" in source):
        x = torch.cat([x[:12000:110], x[-len(EDGES) :]])  # More are left to eager.
    got, eager, exact = compiled(source, x), f(x), f(x.double())
    error = (got - exact).abs() / (exact.abs().clamp(min=max(floor, limits.tiny)) * limits.eps)
    is_right = (error <= 8) | (got == eager) | (got.isnan() & eager.isnan())
    assert is_right.all(), torch.stack([x, got, exact, error], 1)[~is_right][:5].tolist()
    assert torch.equal(got.signbit()[eager == 0], eager.signbit()[eager == 0])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("source", EXACT)
def test_parts_of_floats_are_exact(source, dtype):
    x = wide_range(dtype)
    y = x[torch.randperm(len(x), generator=torch.Generator().manual_seed(1))]
    if "%" in source or "fmod" in source:
        y = torch.where((x / y).abs() < 1e30, y, 3)  # Past this, eager's vector code gives NaN.
        x = torch.where((x / y).abs() < 1e30, x, 7)
    want = program(source, 2)(x, y)
    torch.testing.assert_close(compiled(source, x, y), want, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "source", ["x.gcd(y)", "x.lcm(y)", "x << y", "x >> y", "x ** (y % 70 - 9)"]
)
def test_integer_functions(source):
    for dtype in INTEGERS:
        x = torch.tensor([0, 1, -1, 2, -3, 31, 32, 55, 63, 64, 89, -144, 6765, 10946], dtype=dtype)
        check(source, x[:, None], x)
        extremes = torch.tensor([torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max], dtype=dtype)
        check(source, extremes[:, None], x, compiles=False)
