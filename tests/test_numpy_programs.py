"""The Python around NumPy's calls: loops over arrays, numbers of both kinds, and error states."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.linalg
from numpy_oracle import check, check_calls, check_outcomes, program, sample

import dy2st
from dy2st import _core

LOOPS = [
    "total = 0.0\nfor v in x:\n  total += v * v\ntotal",
    "total = 0\nfor i, v in enumerate(x, 3):\n  y[i - 3] = v + i\n  total += i\ntotal",
    "for i, (a, b) in enumerate(zip(x, y[::-1])):\n  x[i] = max(a, b)\nx",
    "total = np.zeros(2)\nfor row in np.stack([x, y], 1):\n  total += row\ntotal",
    "kept = []\nfor v in x:\n  if v > 0:\n    kept.append(v)\nnp.array(kept), kept",
    "kept = []\nfor i in range(len(x)):\n  kept.append(i * float(x[i]))\nnp.array(kept)",
    "low, at = INF, -1\nfor i in range(len(x)):\n  if x[i] < low:\n    low, at = x[i], i\nlow, at",
    "for i in range(2, len(x)):\n  for j in range(i * i, len(x), i):\n    x[j] += y[i]\nx",
    "sum(x[i] * y[i] for i in range(len(x))), sum(1 for v in x if v > 0)",
    "for j in range(len(x)):\n  y[j] = x[j] - sum(x[k] * y[k] for k in range(j)) / 99\ny",
    "max(abs(a - b) for a, b in zip(x, y)), min((v for v in x if v > 9), default=None)",
    "max(range(9), key=lambda i: x[i]), np.array(list(v * 2 for v in x))",
    """
    for i in range(len(x)):
        with np.errstate(divide="ignore"):
            x[i] = y[i] / (x[i] - x[i])
    x
    """,
]


@pytest.mark.parametrize("source", LOOPS)
def test_loops_compile_once(source):
    check_calls(source, [(sample((n,)), sample((n,), seed=1)) for n in (40, 90, 300)])
    assert dy2st.stats().exits == 0


@pytest.mark.parametrize("source", LOOPS)
def test_loops_go_on_whole_after_a_pause(source):
    _core.set_test_switches(pauses_always=True)
    try:
        check(source, sample((150,)), sample((150,), seed=1))
    finally:
        _core.set_test_switches()
    stats = dy2st.stats()
    assert stats.compiles <= 8 and stats.exits == stats.breaks == 0


@pytest.mark.parametrize("pair", ["enumerate(rest), enumerate(rest)", "enumerate(rest), range(7)"])
def test_a_zip_whose_source_is_shared(pair):
    source = f"""
    rest, seen = iter(x), []
    for a, b in zip({pair}):
        seen.append(repr((a, b, x[0] * 2)))
    seen, list(rest)
    """
    check(source, sample((20,)), compiles=False)
    assert dy2st.stats().runs > 0


ONE = "exp expm1 exp2 log log1p log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh asinh "
ONE += "acosh atanh erf erfc radians degrees floor ceil fabs isnan"
NUMBERS = [f"math.{name}(x[0])" for name in ONE.split()] + [
    *(f"math.{name}(x[0], float(x[1]))" for name in "atan2 pow fmod hypot copysign".split()),
    "float(x[0]) // float(x[1]), float(x[0]) % float(x[1]), divmod(x[0], 0.3)",
    "math.copysign(1, float(x[1]) % -1.0), math.copysign(1, -float(x[1]) % 1.0)",
    "int(x[0] * 8) << int(x[1]), int(x[0] * -99) >> int(x[1])",
    "2 + x[0], 2.5 * x[0], 2 < x[0], 1j * x[0], 1j * x, [1, 2] + x, (1, 2) * x",
    "z = complex(x[0], x[1]); z * z + 1, z / (z - 2j), z**3, abs(z), z.real, -z.conjugate(), z * x",
    "x.dtype.type(3) + x[0]",
]


@pytest.mark.parametrize("source", NUMBERS)
def test_python_numbers(source):
    usual = np.array([1.5 if "acosh" in source else 0.5, 2.0])
    check(source, usual, runs=False)
    edges = [0.0, -0.0, 1.0, -1.0, -3.5, 1e3, 1e308, np.inf, -np.inf, np.nan]
    calls = [(np.array([a, b]),) for a in edges for b in (2.0, 0.0, -1.0, np.inf)]
    for call in calls[:: 1 if "x[1]" in source else 4]:
        check_outcomes(source, [call])


def test_a_loop_of_complex_numbers():
    source = """
    counts = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        c, z = complex(x[i], 0.3), 0j
        while abs(z) < 2 and counts[i] < 50:
            z = z * z + c
            counts[i] += 1
    counts, z
    """
    check(source, np.linspace(-2, 1, 40))
    assert dy2st.stats().exits == 0


def test_numpys_two_bools():
    check("(x[0] > 0) is np.True_, (x[0] > 0) is (x[1] > 0)", np.ones(2), compiles=False)


def test_an_exit_inside_an_error_state():
    source = """
    seen = []
    for i in range(len(x)):
        with np.errstate(all="ignore"):
            x[i] /= 0
            if x[i] < 0:
                seen.append(repr(np.geterr()))
    seen, repr(np.geterr())
    """
    check(source, sample((40,)), compiles=False)
    assert dy2st.stats().runs > 0


def test_a_segment_that_keeps_warning_is_tried_seldom():
    dy2st.reset()
    f = dy2st.compile(program("np.linalg.inv(y), 1 / x", 2))
    with pytest.warns(RuntimeWarning) as warned:
        for _ in range(50):
            f(np.zeros(3), np.eye(2))
    assert len(warned) == 50 and dy2st.stats().runs == 0
    for _ in range(50):
        f(np.ones(3), np.eye(2))
    assert 0 < dy2st.stats().runs < 50 and dy2st.stats().compiles == 1


def test_large_zeros():
    check("np.zeros((300, 200)), np.zeros((300, 200), order='F'), x + 1", sample((3,)))


@pytest.mark.parametrize(
    "array",
    [
        np.array([1, 2], object),
        np.array(["a", "b"]),
        np.zeros(2, [("a", float)]),
        np.ma.array([1.0, 2.0], mask=[True, False]),
        np.array([1.0, 2.0], ">f8"),
        np.array([1.0, 2.0], np.longdouble),
        np.array([1, 2], "timedelta64[s]"),
        np.zeros(17, np.uint8)[1:].view(np.float64),
    ],
    ids=lambda array: f"{type(array).__name__}-{array.dtype}",
)
def test_other_arrays_run_eagerly(array):
    f = program("np.concatenate([x, x[::-1]]), np.sqrt(y)", 2)
    report = dy2st.explain(f, array, np.ones(2))
    assert repr(report.result) == repr(f(array, np.ones(2)))
    assert report.eager_ops and report.kernels


def test_the_attributes_of_a_fortran_routine():
    def f(x, routine):
        routine.note = len(x)
        return x * 2, getattr(routine, "typecode", None), routine.note

    routine = scipy.linalg.get_lapack_funcs("gelsd", dtype=float)
    assert dy2st.compile(f)(np.ones(3), routine)[1:] == ("d", 3)
    assert dy2st.explain(f, np.ones(2), routine).kernels and routine.note == 2


def test_it_needs_no_torch():
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, dy2st
def f(a):
    for i in range(1, len(a)):
        a[i] += a[i - 1]
    return np.exp(-a).sum()
with dy2st.enable():
    got = f(np.ones(100_000))
assert abs(got - 1 / np.expm1(1)) < 1e-12 and dy2st.stats().runs > 0
"""
    subprocess.run([sys.executable, "-c", script], check=True)
