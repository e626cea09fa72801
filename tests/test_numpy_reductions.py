"""NumPy's reductions, scans, statistics and products."""

import random

import numpy as np
import pytest
from numpy_oracle import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    REALS,
    check,
    check_calls,
    check_outcomes,
    sample,
    seeds,
)

import dy2st

SHAPES = [(7,), (3, 5), (2, 3, 4), (3, 1, 4), (2, 3, 2, 2)]
# NumPy's own sums in float16 are too coarse to compare with.
WIDE = tuple(dtype for dtype in DTYPES if dtype != FLOATS[0])
WIDE_REALS = tuple(dtype for dtype in WIDE if dtype not in COMPLEX)
REDUCTIONS = {
    **dict.fromkeys(["sum", "nansum", "mean", "nanmean", "var", "std", "nanvar", "average"], WIDE),
    **dict.fromkeys(["any", "all", "count_nonzero"], DTYPES),
    **dict.fromkeys(["max", "min", "amax", "nanmax", "nanmin"], REALS),
    **dict.fromkeys(["prod", "nanprod", "nanstd"], WIDE_REALS),
    "ptp": REALS[1:],
}


def random_axis(rng, rank, takes_tuples=True):
    axes = tuple(rng.sample(range(rank), rng.randint(0, rank)))
    return rng.choice([None, rng.randrange(-rank, rank), axes if takes_tuples else 0])


def random_array(rng, dtypes):
    return sample(rng.choice(SHAPES), rng.choice(dtypes), rng.choice(LAYOUTS), rng.randrange(999))


def with_good_calls(calls):
    """A segment that only ever fails is given up, and would prove nothing."""
    return [args for call in calls for args in (tuple(np.ones_like(x) for x in call), call)]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    rng = random.Random(name)
    for _ in seeds(8):
        x = random_array(rng, REDUCTIONS[name])
        options = f"axis={random_axis(rng, x.ndim)}, keepdims={rng.random() < 0.3}"
        is_method = hasattr(np.ndarray, name) and name != "ptp" and rng.random() < 0.5
        check(f"x.{name}({options})" if is_method else f"np.{name}(x, {options})", x)


@pytest.mark.parametrize(
    "name", ["argmin", "argmax", "nanargmax", "cumsum", "cumprod", "nancumsum"]
)
def test_along_one_axis(name):
    rng = random.Random(name)
    for _ in seeds(8):
        x = random_array(rng, REALS if "arg" in name else WIDE if "sum" in name else WIDE_REALS)
        keeps = ", keepdims=True" * ("arg" in name and rng.random() < 0.3)
        check(f"np.{name}(x, {random_axis(rng, x.ndim, False)}{keeps})", x)


@pytest.mark.parametrize(
    "source",
    [
        "x.sum(0, 'f4'), x.prod(1, initial=2), x.max(1, initial=1), np.mean(x, dtype='f4')",
        "x.sum(1, where=x > 0), x.min(where=x > 0, initial=9), np.all(x > 1, 0, where=x > 0)",
        "x.mean(1, where=y > -99), x.var(0, ddof=1), np.std(x, where=x > 0, ddof=0.5)",
        "z = np.empty(4, x.dtype); np.max(x, 0, z), x.cumsum(0, out=x), np.sum(x, 0, out=z)",
        "np.average(x, 1, abs(y)), np.average(x, weights=x * x), np.sum([x, x]), np.mean([1, 2])",
        "np.add.reduce(x), np.maximum.reduce(x, None), np.logical_or.reduce(x > 2, 1)",
        "np.add.accumulate(x), np.maximum.accumulate(x, 1), np.logical_and.accumulate(x > -2)",
        "np.linalg.norm(x), np.linalg.norm(x, 'fro'), np.linalg.norm(x, axis=0, keepdims=True)",
        "[np.linalg.norm(x, p, 1) for p in (1, 2, 3, INF, -INF)], np.linalg.norm(y, 1)",
        "x[:0].sum(0), x[:0].prod(), x[:0].any(), x[:0].all(0), x[:0].cumsum(0), x[:0].max(1)",
        "np.trace(x), x.trace(1), np.trace(x, -1), np.cross(x[:, 1:], y[:3]), x[0, 0].sum()",
    ],
)
def test_further_arguments(source):
    for dtype, layout in (("float64", "C"), ("float32", "F"), ("int64", "reversed")):
        check(source, sample((3, 4), dtype, layout), sample((4,), seed=1))


@pytest.mark.parametrize(
    "name",
    """sum prod mean var std max argmin cumsum cumprod ptp linalg.norm nansum nanmean nanvar nanmax
    nanargmin maximum.accumulate""".split(),
)
def test_special_values(name):
    rows = [[1, NAN, 2], [NAN] * 3, [INF, 1, 2], [INF, -INF, 1], [1e308] * 3, [0, INF, 1]]
    rows += [[-0.0] * 3, [], [2]]
    calls = with_good_calls([(np.array(row, float),) for row in rows])
    check_outcomes(f"np.{name}(x)", calls)
    check_outcomes(
        f"np.signbit(np.nan_to_num(np.{name}(x)))", calls, mode=lambda: np.errstate(all="ignore")
    )


def test_running_sums_keep_leading_negative_zeros():
    x = np.array([[-0.0, -0.0, 0.0, -0.0], [-0.0, 1, -1, -0.0], [-0.0] * 4])
    calls = [(x, n) for n in (4, 3, 2, 1, 0)]
    check_outcomes("x[:, :y].cumsum(1), x[:, :y].cumsum()", calls, exact=True)
    check("x.cumsum(0), x.astype('f4').cumsum(1)", x, exact=True)


def test_missing_values_do_not_fail_the_run():
    x = np.array([[1, NAN, 2], [INF, 3, 4], [5, 6, 7]])
    check("x.sum(1), x.mean(0), x.max(), np.nansum(x), np.nanmin(x, 0), np.nanstd(x[:, 1:])", x)


def test_errors_are_numpys():
    x = sample((3, 4))
    for source in (
        "x.sum(2)",
        "x.sum((0, 0))",
        "x.sum([0])",
        "x[:0].max()",
        "x[:0].argmin(0)",
        "x[:0].mean()",
        "x.var(ddof=12)",
        "x[:0].sum(initial=None)",
        "x.max(where=x > 0)",
        "x.sum(0, out=x)",
        "np.average(x, weights=x * 0)",
        "x @ x",
        "x @ 2",
        "np.dot(x, x)",
        "np.einsum('ij,jk', x, x)",
        "np.subtract.reduce(x)",
    ):
        check(source, x, compiles=False)


@pytest.mark.parametrize(
    ("source", "shapes"),
    [
        ("x @ y", [((4,), (4,)), ((3, 4), (4,)), ((4,), (2, 4, 3)), ((2, 3, 3, 4), (2, 3, 4, 2))]),
        ("np.matmul(x, y)", [((3, 4), (4, 5)), ((2, 1, 3, 4), (3, 4, 2)), ((3, 0), (0, 2))]),
        ("np.dot(x, y), x.dot(y)", [((4,), (4,)), ((3, 4), (4, 5)), ((2, 3, 4), (2, 4, 3))]),
        ("np.inner(x, y), np.outer(x, y)", [((4,), (4,)), ((2, 3, 4), (5, 4))]),
        ("np.vdot(x, y), np.tensordot(x, y)", [((3, 4), (3, 4))]),
        ("np.tensordot(x, y, ([0, 2], [2, 1])), np.tensordot(x, y, 0)", [((2, 3, 4), (5, 4, 2))]),
        ("np.einsum('ij,jk', x, y), np.einsum('ij,jk->kij', x, y)", [((3, 4), (4, 5))]),
        (
            "np.einsum('...i,...i->...', x, y), np.einsum('bij,ij,bij->b', x, y, x)",
            [((2, 3, 4), (3, 4))],
        ),
        (
            "np.einsum('ii', x), np.einsum('ii->i', x), np.einsum('ijk->kj', y)",
            [((3, 3), (2, 3, 4))],
        ),
    ],
)
def test_products(source, shapes):
    rng = random.Random(source)
    for pair in shapes:
        for dtype in (FLOATS[2], *rng.sample(WIDE, 3)):
            x, y = (sample(s, dtype, rng.choice(LAYOUTS), rng.randrange(99)) for s in pair)
            check(source, x, y)


def test_dot_with_one_element():
    numbers = [(-1.0, 0.0), (2.0, 3.0), (INF, 0.0), (0.0, NAN)]
    for source in ("np.dot(x[:z], y[:z])", "np.dot(x[:, None], y[:1])", "x[:1, None].dot(y[None])"):
        calls = [(np.full(3, a), np.full(3, b), n) for a, b in numbers for n in (2, 1, 0)]
        check_outcomes(source, calls, exact=True)
    check("sum(np.dot(x[:i], x[:i]) for i in range(len(x)))", sample((300,)))


def test_large_products_that_blas_does_better():
    z = sample((70, 70), "complex128", "F")
    check("x @ x, np.dot(x, y), x.dot(x.real), y @ x", z, sample((70,)))
    check("x.T @ x", sample((130, 130)), compiles=False)
    check("x @ x", sample((130, 130)))


def test_a_product_of_a_view_with_a_symbolic_size_of_1():
    x, y = sample((3, 3), layout="F"), sample((3, 3, 1))
    check_calls("np.reshape(x, z) @ y", [(x, y, (3, 1, 3))])


def test_products_of_mixed_dtypes_and_in_place():
    x, y = sample((3, 3), "float32"), sample((3, 3), "int32", "F")
    check("x @ y, [1, 2, 3] @ x, np.dot(y, [1.5, 2, 3]), np.einsum('ij,jk', x, y)", x, y)
    check("x @= y; np.dot(x, x, out=x), np.matmul(y, y, out=y)", x, y)


@pytest.mark.parametrize(
    "source",
    [
        "x @ y",
        "x[0] @ y[0]",
        "np.outer(x, y)",
        "np.einsum('ij,kl', x, y)",
        "np.einsum('ij,kl->i', x, y)",
    ],
)
def test_products_report_errors(source):
    y = np.array([[0.0, 10], [10, -1]])
    check_outcomes(source, with_good_calls([(np.full((2, 2), x), y) for x in (1e308, INF, NAN)]))


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_convolution(mode):
    source = f"np.convolve(x, y, '{mode}'), np.correlate(x, y, '{mode}')"
    for sizes, dtype in (
        ((9, 4), "f8"),
        ((3, 8), "i4"),
        ((5, 5), "f4"),
        ((2, 7), "c16"),
        ((6, 1), "f8"),
        ((40, 17), "f8"),
    ):
        check(source, sample(sizes[:1], dtype), sample(sizes[1:], dtype, seed=1))
    check_outcomes(source, with_good_calls([(np.ones(5), np.array([1, INF, 2]))]))


def test_interpolation():
    knots, values = np.array([-2.0, -1, 0, 0, 1.5, 3]), sample((6,))
    points = np.concatenate([sample((20,)), knots, [NAN, INF, -INF]])
    check(
        "np.interp(x, y, z), np.interp(x, y, z, -1, 9), np.interp(0.5, y, z)", points, knots, values
    )
    check("np.interp(x, [0, 1], [5, 7])", sample((3, 4), "int32", "F"))
    check("np.interp(x, y, z, right=2)", sample((20, 9), layout="F"), knots, values)
    odd = [(points, knots[::-1].copy(), values), (points, knots, values * INF)]
    check_outcomes("np.interp(x, y, z)", odd)


def test_sizes_may_vary():
    calls = [(sample((n, n + 2), layout="F"), sample((n + 2,))) for n in (3, 4, 7)]
    source = """x.sum(0), x.mean(), x.std(1), x.argmax(0), x.cumsum(1), x @ y, x.T @ x, y @ y, \
        np.einsum('ij,j->i', x, y), np.convolve(y, y[:3], 'same'), np.linalg.norm(x, axis=1)"""
    check_calls(source, calls)


@pytest.mark.parametrize(
    "source", ["x.any()", "np.all(x)", "x.argmax()", "np.argmin(x, axis=-1)", "x.ravel().argmax(0)"]
)
def test_numpy_searches_long_stored_masks(source):
    check(source, sample((70, 1000), bool), runs=False)
    assert dy2st.stats().library_calls == 1
    check(source.replace("x", "(~x)", 1), sample((70, 1000), bool))
    assert dy2st.stats().library_calls == 0
