"""NumPy's functions that view, convert, create, join, sort and search arrays, against NumPy."""

import random

import numpy as np
import pytest
from numpy_oracle import (
    DTYPES,
    INF,
    LAYOUTS,
    NAN,
    REALS,
    WRITABLE_LAYOUTS,
    check,
    check_calls,
    check_outcomes,
    sample,
    seeds,
)

import dy2st


def lines(text):
    return [line.strip() for line in text.strip().split("\n")]


# For x and y of one shape, which has three axes and may hold anything.
ANY_SHAPE = lines("""
    x.shape, x.ndim, x.size, x.dtype, x.itemsize, x.nbytes, len(x), np.shape(x), np.size(x, 1)
    np.result_type(x, y, 1.0), np.issubdtype(x.dtype, np.floating), np.iscomplexobj(x)
    x.T, x.mT, x.transpose(1, 2, 0), np.transpose(x, (0, -1, 1)), x.swapaxes(0, 1), x.view()
    np.moveaxis(x, 0, -1), np.moveaxis(x, (0, 1), (2, 0)), np.flip(x), np.flip(x, 1), np.fliplr(x)
    np.rot90(x), np.rot90(x, 2), np.rot90(x, -1, (2, 0)), np.broadcast_shapes(x.shape, 1)
    x.real, x.imag, np.real(x).copy(), np.imag(x).copy()
    x.reshape(-1), x.reshape(x.shape), np.reshape(x, (1, x.size, 1)), x.reshape(x.shape[::-1])
    x.reshape(-1, order='F'), x.reshape(x.shape[0] * x.shape[1], 1, x.shape[2], 1, order='F')
    x.reshape(x.shape[0], 1, x.shape[1] * x.shape[2], order='A')
    x.ravel(), x.ravel('F'), x.ravel('A'), np.ravel(x, 'K'), x.flatten(), x.flatten('K')
    x.squeeze(), np.squeeze(x[None], 0), np.expand_dims(x, 1), np.expand_dims(x, (0, -1))
    np.broadcast_to(x, (2, *x.shape)), np.atleast_2d(x), np.atleast_3d(x.ravel())
    x.diagonal(), np.diagonal(x, 1, 1, 2).copy(), x.diagonal(-1, 2, 0).copy()
    np.array_split(x, 3, 1), np.split(x, [1, -1], axis=2)
    x.copy(), x.copy('F'), x.copy('A'), np.copy(x), np.array(x), np.array(x, ndmin=5)
    np.asarray(x), np.asarray(x, order='F'), np.ascontiguousarray(x), np.asfortranarray(x)
    x.astype(complex), x.astype(x.dtype, copy=False), x.astype(bool, 'A'), np.asarray(x, 'c16', 'A')
    np.array([x, y]), np.array([[x], [y]], order='F')
    np.zeros_like(x), np.ones_like(x, float), np.full_like(x, 3), np.zeros_like(x, order='A')
    np.tril(x), np.triu(x, 1)
    np.concatenate([x, y]), np.concatenate((x, y, x), -1), np.concatenate([x, y], axis=None)
    np.stack([x, y]), np.stack([x, y], 2), np.hstack([x, y]), np.vstack((x, y)), np.dstack([x, y])
    np.append(x, y), np.append(x, y, 1)
    np.tile(x, 2), np.tile(x, (2, 1, 3, 1)), np.tile(x, 1), x.repeat(2), np.repeat(x, 3, 1)
    np.roll(x, 2), np.roll(x, -1, 1), np.roll(x, (1, 7), (0, 2))
    np.pad(x, 1), np.pad(x, ((1, 0), (0, 2), (1, 1)), constant_values=1)
    np.diff(x), np.diff(x, 2, 0), np.diff(x, axis=1, prepend=y)
    np.nonzero(x), np.where(y), np.flatnonzero(x), np.extract(y, x)
    np.select([x == y, y != 0], [x, y], x)
""")

# The same, but with elements.
NOT_EMPTY = lines("""
    x.strides, x.item(0, -1, 0) if x.dtype.kind in 'bif' else 0, np.isscalar(x)
    np.concatenate(x), np.stack(x, 1), np.hstack(x), np.column_stack([x[0, 0], y[0].T])
    np.vstack([x[0, 0], y[0]]), np.hstack([x[0, 0, 0], y[0, 0], 1])
    np.diag(x[0]), np.diag(x[0, 0], -1)
    np.pad(x, (1, 2), 'edge'), np.pad(x, 1, 'wrap'), np.pad(x, 1, 'symmetric')
    np.pad(x, 1, constant_values=x[0, 0, 0]), np.delete(x, -1, 1), np.insert(x, 1, True, 0)
    a = x[0, 0, 0]; a[()], a[..., None], a.reshape(1, 1), a.T, a.copy(), a.real, a.imag, a.shape
    x.take([0, -1]), np.take(x, [[0], [-1]], 1), x.take(0), x.take([9, -9], 2, mode='wrap')
    np.take_along_axis(x, (y != 0) * (x.shape[1] - 1), 1), x.take([99, -9], mode='clip')
    np.compress(y[0, 0], x, 2), np.choose(y != 0, [x, y]), np.argwhere(x).copy()
    np.meshgrid(x[0, 0], y[:, 0, 0]), np.meshgrid(x, y, x[0], indexing='ij', sparse=True)
    np.lib.stride_tricks.sliding_window_view(x, min(2, x.shape[1]), 1).copy()
    np.repeat(x[0, 0], (y[0, 0] != 0) + 1), np.isin(x, y[0, 0]), np.isin(x, y, invert=True)
""")

ORDERING = lines("""
    np.sort(x), np.sort(x, 0), np.sort(x, None, kind='stable'), np.sort(np.tile(x, 201))
    np.argsort(x), x.argsort(0, kind='stable'), np.argsort(x, None, stable=True)
    np.partition(x, 0), np.argpartition(x, -1, 1), np.lexsort((x[0, 0], y[0, 0]))
    np.unique(x), np.unique(x, True, True, True), np.unique(np.tile(x, 201), return_counts=True)
    a = np.sort(x, None); a.searchsorted(y), np.searchsorted(a, x[0, 0, 0], side='right')
    a = np.sort(x, None); np.digitize(y, a), np.digitize(y, a[::-1], right=True)
""")

WRITES = lines("""
    x.fill(1); x
    x.fill(y[0, 0, 0]); x
    np.copyto(x, y[0]); x
    np.copyto(x, y, where=y != 0); x
    np.putmask(x, y != 0, 1); x
    np.fill_diagonal(x[0], 1); x
    x[0, 0].put([0, -1, 0, 0, -1], y[0, 0, [0, -1, 0, 0, 0]]); x
    np.put_along_axis(x, (y != 0) * (x.shape[2] - 1), 1, 2); x
    x.real[0] = 1; x
    x.sort(1); x
    x.partition(0); x
""")


def operands(source, seed, sizes, dtypes=DTYPES, layouts=LAYOUTS):
    rng = random.Random(f"{source}{seed}")
    shape, dtype = [rng.choice(sizes) for _ in range(3)], rng.choice(dtypes)
    x = sample(shape, dtype, rng.choice(layouts), seed)
    return x, sample(shape, rng.choice([dtype, rng.choice(dtypes)]), rng.choice(LAYOUTS), seed + 1)


def check_both_ways(source, *args, compiles=True):
    """With constant sizes, and with symbolic ones."""
    check(source, *args, compiles=compiles, runs=False, exact=True)
    check_outcomes(source, [args], exact=True)


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("source", ANY_SHAPE + NOT_EMPTY)
def test_any_array(source, seed):
    check_both_ways(source, *operands(source, seed, [1, 2, 3, 4]))


@pytest.mark.parametrize("seed", seeds(1))
@pytest.mark.parametrize("source", ANY_SHAPE + NOT_EMPTY + ORDERING)
def test_arrays_that_may_be_empty(source, seed):
    check_both_ways(source, *operands(source, seed, [0, 0, 1, 3]), compiles=False)


@pytest.mark.parametrize("seed", seeds(4))
@pytest.mark.parametrize("source", ORDERING)
def test_ordering(source, seed):
    check_both_ways(source, *operands(source, seed, [1, 2, 3, 4], REALS))


@pytest.mark.parametrize("seed", seeds(3))
@pytest.mark.parametrize("source", WRITES)
def test_writes(source, seed):
    x, y = operands(source, seed, [1, 2, 3, 4], layouts=WRITABLE_LAYOUTS)
    check_both_ways(source, x, sample(y.shape, x.dtype, seed=seed + 2))


@pytest.mark.parametrize("source", [s for s in ANY_SHAPE + NOT_EMPTY + ORDERING if "isin" not in s])
def test_one_compile_serves_all_sizes(source):
    shapes = [(4, 5, 6), (7, 4, 5), (5, 8, 4)]
    check_calls(source, [(sample(s), sample(s, seed=1)) for s in shapes], runs=False, exact=True)


@pytest.mark.parametrize("source", ORDERING)
def test_ordering_special_values(source):
    x = np.array([0.0, NAN, -0.0, 1, INF, 1, -INF, NAN, 0.0, -0.0, 2, 1] * 2).reshape(2, 3, 4)
    check(source, x, x, compiles=False, exact=True)


@pytest.mark.parametrize(
    "source",
    lines("""
        np.zeros(x), np.ones((x, 2), 'i1'), np.full([2, x], y, order='F'), np.full(x, 7, np.float32)
        np.empty((x, 3)).shape, np.empty_like(np.ones(x), shape=2).shape, np.full((x, 2), [1, y])
        np.eye(x), np.eye(x, 3, -1, int), np.identity(x, bool), np.tri(x, 4, 1), np.indices((x, 2))
        np.indices([2, x], None), np.logspace(0, y, x).shape, np.can_cast('i4', float, 'safe')
        np.arange(x), np.arange(2, x, dtype='u1'), np.arange(x, -3, -2), np.arange(x, dtype='f4')
        np.arange(y, x, 0.1), np.arange(x, y, -0.3, dtype='f4'), np.arange(y, x, 1.5, dtype=int)
        np.linspace(y, 7, x), np.linspace(0, y, x, False, True), np.linspace(-x, x, 9, dtype=int)
        np.array([[x, y], [True, 2]]), np.array((x, 1), 'i2'), np.asarray(range(2, 9, 3))
        np.float32(y), np.int8(x), np.uint64(2**63 + 1), np.bool(y), np.complex64(y)
        np.int32([y, 2]), np.array(y), np.array([np.float32(y), x]), np.array([], int)
        np.float64(y).astype('f2'), np.float64(y).view('i8'), np.full(x, y).view(np.uint64)
        np.unravel_index(x, (4, 3)), np.triu_indices(x, 1), np.ix_(np.arange(x), [1, 0])
        np.ones(x) * np.finfo(float).eps, np.iinfo(np.int32).max, np.dtype('f4').itemsize
        np.bincount(np.arange(x) % 3), np.bincount([3, 1, 3], [y, 1, 2], minlength=x)
        np.histogram(np.arange(x) * y), np.histogram(np.arange(x) * 0.1, x, (0.1, 0.4), True)
        a = np.arange(x) * y; np.histogram(a, [0, 1, 1, 3]), np.histogram(a, 3, weights=a)
        a = np.arange(x * 4).reshape(x, 4) % 5; np.median(a), np.median(a * y, 0, keepdims=True)
        a = np.arange(x * 40).reshape(x, 40) % 7; np.median(a, 1), np.percentile(a, [y, 50], 1)
        a = np.arange(x, dtype='f4'); np.quantile(a, 0.3), np.percentile(a, np.float64(y))
    """),
)
def test_arrays_from_numbers(source):
    check(source, 5, 0.7, runs=False, exact=True)
    check_calls(source, [(5, 0.7), (7, 1.3), (9, 0.1)], compiles=3, runs=False, exact=True)
    check_outcomes(source, [(0, -0.0), (1, 1e300), (-1, NAN), (2, -INF)], exact=True)


@pytest.mark.parametrize("seed", seeds(30))
def test_ranges_have_numpys_bits(seed):
    rng = random.Random(seed)
    start, step = (round(rng.uniform(-9, 9), rng.choice([0, 1, 9])) or 0.1 for _ in "ab")
    source = "np.arange(x, y, z), np.arange(x, y, z, 'f4'), np.linspace(x, y), np.histogram(u)"
    stop = start + step * rng.randint(-1, 40)
    check_both_ways(source, start, stop, step, np.linspace(start, stop, 28))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16"])
def test_many_narrow_integers(dtype):
    check("np.unique(x, return_counts=True), x.argsort(kind='stable')", sample((9000,), dtype))


def test_a_long_constant_list_is_one_literal():
    table = [[float(i * j) for i in range(40)] for j in range(40)]
    f = eval(f"lambda x: x + np.array({table})")
    (graph,) = dy2st.explain(f, 1.0 + np.zeros(40)).graphs
    assert graph.count("Literal") == 1 and "Concat" not in graph


def test_lists_grown_in_a_loop():
    source = """
        rows, numbers = [], []
        for i in range(len(x)):
            rows.append(x[i] * 2)
            numbers.append(i * 0.5)
        numbers = np.array(numbers)
        np.array(rows), np.stack(rows, 1), np.concatenate(rows), np.vstack(rows), numbers"""
    check_calls(source, [(sample((n, 3)),) for n in (40, 9, 17)])


@pytest.mark.parametrize(
    "source",
    lines("""
        x.reshape(5)
        x.reshape(-1, -1)
        x.squeeze(0)
        x.transpose(0, 0)
        np.broadcast_to(x, (4,))
        np.split(x, 2)
        np.array([x, x[0]])
        np.array([[1], [2, 3]])
        np.array([1, 2**63])
        np.array([300], 'i1')
        np.array(x.T, copy=False, order='C')
        x.astype(int, casting='safe')
        (x * 1j).astype(float)
        (x * 1e30).astype('i4')
        np.copyto(np.zeros(4, int), x[0])
        np.copyto(np.zeros(4, 'u1'), -1)
        np.zeros(-1)
        np.zeros(2.0)
        np.zeros(2, 'U3')
        np.arange(0, 1, 0)
        np.concatenate([x, x.T])
        np.concatenate([x[0, 0], x[0, 0]])
        np.concatenate([x.astype('i1'), abs(x).astype('u1'), x.astype('f2')])
        np.stack([])
        np.pad(x, -1)
        np.pad(x, 5, 'reflect')
        np.diff(x, prepend=None)
        x.take(12)
        x.repeat(-1)
        np.searchsorted(x.ravel(), x)
        np.digitize(x, x[0])
        np.searchsorted(np.float32([0.1, 0.2]), 0.1, 'right')
        np.insert(x, 13, 0)
        x[0, 0][0]
        np.longdouble(1).T
        np.bincount([-1])
        np.histogram(x, 3, (1, 0))
        np.nonzero(x[0, 0])
        np.median(x[:0])
        np.percentile(x, 101)
    """),
)
def test_errors_and_odd_arguments(source):
    check(source, sample((3, 4)), compiles=False, exact=True)


@pytest.mark.parametrize(
    "source",
    lines("""
        np.tri(3, k=x)
        np.triu(np.ones((3, 3)), x)
        np.tile([1, 2], x)
        np.delete(np.arange(300), x)
        np.split(np.arange(400), x)
        np.lib.stride_tricks.sliding_window_view(np.arange(300), x)
    """),
)
def test_narrow_sizes_wrap_in_numpys_python_code(source):
    check_outcomes(source, [(x,) for x in (np.uint8(200), np.int8(-128), np.uint64(2))])


@pytest.mark.parametrize(
    "source",
    lines("""
        np.where(x > 0, 2**63, 1)
        np.select([x > 0], [2**63])
        np.full(2, 2**63)
        np.full(2, 2**63, bool)
        np.logical_and(x, 2**63)
    """),
)
def test_an_int_of_64_bits_has_no_dtype_of_ours(source):
    check(source, np.arange(3, dtype="u1"), compiles=False)
