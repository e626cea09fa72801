"""Subscripts of NumPy arrays, for reads and writes, against NumPy."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from numpy_oracle import (
    DTYPES,
    INTEGERS,
    LAYOUTS,
    NAN,
    WRITABLE_LAYOUTS,
    check,
    check_calls,
    check_outcomes,
    program,
    sample,
    seeds,
)

import dy2st

SHAPES = [(9, 7), (6, 8), (12, 5)]


class Key:
    """A random subscript of an array of this shape. What varies in it is an item of the list y."""

    def __init__(self, rng, shape, fancy):
        self.rng, self.values = rng, []
        self.chosen = [rng.randint(1, 4) for _ in range(rng.choice([1, 1, 2]))]
        items, axis, has_ellipsis = [], 0, False
        while axis < len(shape) and (not items or rng.random() < 0.9):
            size, kind = shape[axis], rng.random()
            if kind < 0.08:
                items.append("None")
            elif kind < 0.16 and not has_ellipsis:
                has_ellipsis = True
                items.append("...")
                axis += rng.randint(0, len(shape) - axis)
            elif kind < 0.55 and fancy:
                items.append(self.array(shape[axis:]))
                axis += self.taken
            else:
                items.append(
                    self.integer(size) if size and rng.random() < 0.4 else self.slice(size)
                )
                axis += 1
        if has_ellipsis:
            items += [":"] * (len(shape) - axis)
        self.text = ", ".join(items) or "()"

    def held(self, value):
        self.values.append(value)
        return f"y[{len(self.values) - 1}]"

    def number(self, value):
        kind = self.rng.choice([str, str, int, np.int64, np.int8])
        return str(value) if kind is str else self.held(kind(value))

    def integer(self, size):
        return self.number(self.rng.randrange(-size, size))

    def slice(self, size):
        rng = self.rng
        bounds = [
            self.number(rng.randint(-size - 1, size + 1)) * (rng.random() < 0.4) for _ in "ab"
        ]
        return ":".join([*bounds, rng.choice(["", "", "1", "2", "-1", "-1", "-2", "3"])])

    def array(self, shape):
        rng, self.taken = self.rng, 1
        seed = rng.randrange(1000)
        has_arrays = any(isinstance(x, np.ndarray | list) for x in self.values)
        if shape[0] == 0 or (not has_arrays and rng.random() < 0.35):
            self.taken, self.chosen = rng.randint(1, min(2, len(shape))), [1]
            return self.held(sample(shape[: self.taken], bool, rng.choice(LAYOUTS), seed))
        own = [rng.choice([size, size, 1]) for size in self.chosen[rng.random() < 0.2 :]] or [1]
        dtype = rng.choice([np.int64, np.int64, *INTEGERS])
        index = sample(own, dtype, rng.choice(["C", "C", *WRITABLE_LAYOUTS]), seed)
        least = -shape[0] * (index.dtype.kind == "i")
        index[...] = np.random.default_rng(seed).integers(least, shape[0], own)
        return self.held(index.tolist() if rng.random() < 0.2 else index)


def random_case(seed, layouts):
    rng = random.Random(seed)
    sizes = [0, 1, 1, *[2, 3, 4, 5] * 4]
    shape = [rng.choice(sizes) for _ in range(rng.randint(1, 4))]
    x = sample(shape, rng.choice(DTYPES), rng.choice(layouts), seed)
    while True:
        key = Key(rng, shape, fancy=rng.random() < 0.6)
        with contextlib.suppress(IndexError):
            return rng, x, key, program(f"x[{key.text}]", 2)(x, key.values).shape


@pytest.mark.parametrize("seed", seeds(150))
def test_random_reads(seed):
    _, x, key, _ = random_case(seed, LAYOUTS)
    source = f"a = x[{key.text}]; a, a.copy()"
    check(source, x, key.values, runs=False, exact=True)
    check_outcomes(source, [(x, key.values)], exact=True)


@pytest.mark.parametrize("seed", seeds(150))
def test_random_writes(seed):
    rng, x, key, shape = random_case(seed, WRITABLE_LAYOUTS)
    shape = [rng.choice([size, size, 1]) for size in shape[rng.randint(0, 1) :]]
    value = rng.choice([1, True, *[sample(shape, x.dtype, rng.choice(LAYOUTS), seed + 1)] * 4])
    source = f"x[{key.text}] = z; None"
    is_basic = not any(isinstance(item, np.ndarray | list) for item in key.values)
    compiles = is_basic or np.ndim(value) == 0
    check(source, x, key.values, value, compiles=compiles, runs=False, exact=True)
    check_outcomes(source, [(x, key.values, value)], exact=True)


@pytest.mark.parametrize("layout", WRITABLE_LAYOUTS)
@pytest.mark.parametrize(
    "statement",
    [
        "x[y] = x[::-1][y] + 1",
        "x[:, y] = np.arange(6)",
        "x[y, y[::-1].copy()] = np.arange(6)",
        "x[y[:, None], y] = np.arange(36).reshape(6, 6)",
        "x[y] += 1",
        "x[[0, 2]] = x[[2, 0]]",
        "x[x > 0] = 0",
        "x[x > 0] *= 2",
        "x[x[:, 0] > 0] = x[1]",
        "x[:, x[0] > 0] = x[:, :1]",
        "m = x > 0; x[m] = x.T[m]",
        "x[1:] = x[:-1]",
        "x[:] = x.T",
        "x[0] = x[0, ::-1]",
        "x[1, 1:] = x[1:, 1]",
        "x[1:, 1] = x[1, 1:]",
        "x[2, :2] = x[:2, 2]",
        "x[0] = np.ones((1, 1, 5))",
        "x[1, :3] = [1, 2.5, x[0, 0]]",
    ],
)
def test_writes(statement, layout):
    check(
        f"{statement}; x", sample((5, 5), layout=layout), np.array([1, 0, -1, 2, 2, 3]), exact=True
    )


@pytest.mark.parametrize("dtype", ["float64", "int8", "complex64"])
@pytest.mark.parametrize(
    "statement",
    ["x[y] = 0", "x[y] += 1", "x[y] = -z[y]", "m = y[:, 0]; x[m] = z[m]", "x[y] = x[y] == z[y]"],
)
def test_masked_writes_select_nothing(statement, dtype):
    source = f"{statement}; x"
    calls = [(sample(s, dtype), sample(s, bool, seed=1), sample(s, dtype, seed=2)) for s in SHAPES]
    check_calls(source, calls, exact=True)
    assert "NonZero" not in dy2st.explain(program(source, 3), *calls[0]).graphs[0]


@pytest.mark.parametrize(
    "statement", ["x[y] = z[y][::-1]", "x[y] = z[y[::-1]]", "x[y] += np.arange(y.sum())"]
)
def test_masked_writes_that_move_elements(statement):
    check_calls(f"{statement}; x", [(sample(s), sample(s, bool), sample(s)) for s in SHAPES])


def test_what_a_mask_leaves_out_raises_no_error():
    x = np.array([1.0, 1e300, np.inf, 2.0] * 9)
    check("y[x < 3] = x[x < 3] * 0.5; x * x[0], y", x, np.zeros(36, np.int64).astype(float))


@pytest.mark.parametrize("shift", [-2, -1, 0, 1, 2])
def test_overlapping_vectors_of_any_steps(shift):
    """NumPy copies between vectors of different steps without looking for an overlap."""
    for to, step in itertools.product([1, 2, 3, -1, -2], repeat=2):
        check(f"x[10::{to}][:4] = x[{10 + shift}::{step}][:4]; x", np.arange(24.0), compiles=False)


@pytest.mark.parametrize(
    "source",
    [
        "x[x >= 0] = x.ravel()[::-1]; x",
        "m = x.ravel() % 3 < 2; m[1:][m[:-1]] = True; m",
        "m = x > 1; m[m[::-1]] = False; m",
        "x[:] = [x[1], x[0], x[2]]; x",
        "x[:] = [x[i - 1] for i in range(len(x))]; x",
        "x[:] = list(x[::-1]); x",
        "x[0] = (x[0, 1, ...], x[0, 0, ...], 7); x",
    ],
)
def test_masks_and_sequences_are_read_while_the_target_is_written(source):
    check_outcomes(source, [(np.arange(9.0).reshape(3, 3),)])


def test_masks_and_sequences_that_do_no_harm_compile():
    for source in (
        "x[:2] = [x[2], -x[0]]; x",
        "m = x > 1; m[m] = False; m",
        "x[x > 1] = x[0, :1]; x",
    ):
        check(source, sample((3, 3)))


NUMBERS = [True, 3, -1, 300, 2**31, 2**53 + 2**29 + 1, 2**63, -0.5, 300.5, 1e39, NAN, 2j]
SCALARS = [np.int64(300), np.int64(-1), np.uint64(2**63), np.float64(300.5), np.float32(NAN)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int64", "uint64", "f2", "f4", "c8"])
@pytest.mark.parametrize("target", ["0", ":", "[0, 1]"])
def test_assignment_converts_as_numpy_does(target, dtype):
    for value in [*NUMBERS, *SCALARS, np.array(300), [300, 1]]:
        check_outcomes(f"x[{target}] = y; x", [(np.zeros(2, dtype), value)], exact=True)


@pytest.mark.parametrize(
    "source",
    [
        "x[3]",
        "x[0, 0, 0]",
        "x[1.0]",
        "x[::0]",
        "x[..., ...]",
        "x[True]",
        "x[np.array(1)]",
        "x[[0, 3]]",
        "x[[0, 1], [0, 1, 2]]",
        "x[[]]",
        "x[np.ones(2, bool)]",
        "x[x[0]]",
        "x[0, 0] = [1]; x",
        "x[0] = [[1, 2, 3, 4]]; x",
        "x[0] = x[:, 0]; x",
        "x[x > 0] = np.ones((1, 1)); x",
        "x[[0, 7]] = 1; x",
        "np.broadcast_to(x, (3, 4))[0] = 1; x",
        "np.broadcast_to(x, (3, 4))[[0, 1, 1, 0, 2]] = 1; x",
        "x.diagonal()[:0] = 1; x",
    ],
)
def test_errors_and_odd_subscripts(source):
    check(source, sample((3, 4)), compiles=False)


LOOPS = {
    "table": """
        for i in range(1, x.shape[0]):
            for j in range(1, x.shape[1]):
                x[i, j] = x[i - 1, j] + x[i][j - 1]
        x""",
    "backward": """
        for i in range(len(x) - 2, -1, -1):
            x[i, -1] = x[i + 1, 0]
        x""",
    "wrapping": """
        for i in range(len(x)):
            x[i, 0] = x[i - 1, 1]
        x""",
    "rows": """
        for i in range(1, len(x)):
            x[i, 1:] = x[i - 1, :-1] * x[:i, 0].sum()
            x[i::-1, 0] += 1
        x""",
    "indirect": """
        for i in range(len(y)):
            x[y[i], 0] += y[i]
        x""",
    "swaps": """
        for i in range(len(y)):
            x[[0, y[i]]] = x[[y[i], 0]]
        x""",
}


@pytest.mark.parametrize("layout", ["C", "F", "reversed"])
@pytest.mark.parametrize("name", LOOPS)
def test_loops_compile_once_for_all_sizes(name, layout):
    calls = [
        (sample((rows, columns), layout=layout), np.arange(count) % 9 - 4)
        for rows, columns, count in [(9, 7, 11), (6, 8, 20), (12, 5, 7)]
    ]
    check_calls(LOOPS[name], calls)


@pytest.mark.parametrize("name", ["table", "backward", "wrapping"])
def test_counters_need_no_check(name):
    f = dy2st.compile(program(LOOPS[name], 1), dynamic=True)
    (graph,) = dy2st.explain(f, sample((9, 7))).graphs
    assert "Loop" in graph
    assert not any(op in graph for op in ("Check", "Gather", "Reshape"))


def test_an_index_out_of_range_in_a_loop_keeps_the_earlier_writes():
    calls = [(np.zeros((3, 2)), np.array([0, 1, -3, 2, bad, 1] * 4)) for bad in (0, 3, -4)]
    check_outcomes(LOOPS["indirect"], calls)
