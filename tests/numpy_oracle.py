"""Runs a program eagerly and compiled, and compares all that a caller can see of its arrays."""

import contextlib
import copy
import math
import os
import textwrap
import warnings

import numpy as np

import dy2st

SIGNED = tuple(map(np.dtype, ("int8", "int16", "int32", "int64")))
UNSIGNED = tuple(map(np.dtype, ("uint8", "uint16", "uint32", "uint64")))
INTEGERS = SIGNED + UNSIGNED
FLOATS = tuple(map(np.dtype, ("float16", "float32", "float64")))
COMPLEX = tuple(map(np.dtype, ("complex64", "complex128")))
REALS = (np.dtype(bool), *INTEGERS, *FLOATS)
DTYPES = REALS + COMPLEX
WRITABLE_LAYOUTS = ("C", "F", "permuted", "gapped", "reversed")
LAYOUTS = (*WRITABLE_LAYOUTS, "broadcast")
NAMES = "xyzuvw"
INF, NAN = float("inf"), float("nan")
TOLERANCES = {2: 4e-3, 4: 2e-5, 8: 1e-12}  # By the bytes of a real number.


def seeds(count):
    """Seeds for a property test. DY2ST_SWEEP=20 makes them twenty times as many."""
    return range(count * int(os.environ.get("DY2ST_SWEEP", "1")))


def program(source, arity):
    """Makes a function of x, y, z... from lines of source, whose last is the returned value."""
    *statements, result = textwrap.dedent(source).strip().replace("; ", "\n").split("\n")
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), "    ")
    scope = {"np": np, "math": math, "INF": INF, "NAN": NAN}
    exec(f"def f({', '.join(NAMES[:arity])}):\n{body}", scope)
    return scope["f"]


def sample(shape, dtype="float64", layout="C", seed=0):
    """A seeded array. Integers are never zero, so that they can divide."""
    rng, dtype, rank = np.random.default_rng(seed), np.dtype(dtype), len(shape)
    order = list(range(rank))
    if layout == "F":
        order.reverse()
    elif layout in ("permuted", "gapped", "reversed"):
        rng.shuffle(order)
    stored = [shape[axis] for axis in order]
    if layout == "gapped":
        stored = [2 * size + 1 for size in stored]
    elif layout == "broadcast" and rank:
        stored[rng.integers(rank)] = 1

    values = rng.standard_normal(stored) * 2
    if dtype in INTEGERS:
        values = values * 2 + np.sign(values)
    elif dtype in COMPLEX:
        values = values + 2j * rng.standard_normal(stored)
    x = np.array(values > 0 if dtype.kind == "b" else abs(values) if dtype in UNSIGNED else values)
    x = x.astype(dtype)
    if layout == "gapped":
        x = x[(slice(1, None, 2),) * rank + (...,)]
    elif layout == "reversed" and rank:
        steps = rng.choice([1, -1], rank)
        steps[rng.integers(rank)] = -1
        x = x[tuple(slice(None, None, step) for step in steps)]
    if order != sorted(order):
        x = x.transpose([order.index(axis) for axis in range(rank)])
    return np.broadcast_to(x, shape) if layout == "broadcast" else x


def root_of(x):
    while isinstance(x.base, np.ndarray):
        x = x.base
    return x


def twin(x, roots):
    """An equal argument in new memory. `roots` keeps those that share memory sharing it."""
    if type(x) in (tuple, list):
        return type(x)(twin(item, roots) for item in x)
    if type(x) is not np.ndarray:
        return copy.deepcopy(x)
    root = root_of(x)
    if id(root) not in roots:
        roots[id(root)] = root.copy(order="K")
    if id(x) not in roots:
        memory = roots[id(root)]
        offset = x.ctypes.data - root.ctypes.data if x.size else 0
        roots[id(x)] = np.ndarray(x.shape, x.dtype, memory.ravel("K"), offset, x.strides)
    roots[id(x)].flags.writeable = x.flags.writeable
    return roots[id(x)]


def leaves(result):
    if isinstance(result, tuple | list):
        return [type(result), *(leaf for item in result for leaf in leaves(item))]
    return [result]


def relations(arrays):
    """For each array: the first that it is, the first in its memory, and where it lies in that."""

    def first(test):
        return next((i for i, candidate in enumerate(arrays) if test(candidate)), None)

    def relation(x):
        sharer = first(lambda other: root_of(other) is root_of(x))
        distance = x.ctypes.data - arrays[sharer].ctypes.data if x.size else 0
        return first(lambda y: y is x), first(lambda y: y is x.base), sharer, distance

    return [relation(x) for x in arrays]


def metadata(x):
    """An empty array's strides mean nothing, and have changed between NumPy's versions."""
    flags = "C" * x.flags.c_contiguous + "F" * x.flags.f_contiguous + "W" * x.flags.writeable
    return x.dtype, x.dtype.char, x.shape, x.strides if x.size else None, flags


def assert_same_array(got, want, exact):
    assert metadata(got) == metadata(want), f"{metadata(got)}, but eager gives {metadata(want)}"
    if want.dtype.kind not in "fc":
        assert np.array_equal(got, want), f"{got!r}, but eager gives {want!r}"
        return
    for ours, theirs in ((got.real, want.real), (got.imag, want.imag)):
        tolerance = 0 if exact else TOLERANCES.get(theirs.itemsize, 0)
        # An error in one part of a complex number is measured against the whole.
        scale = np.nan_to_num(np.maximum(1, abs(want)), nan=1, posinf=1)
        close = np.isclose(ours, theirs, rtol=0, atol=tolerance * scale, equal_nan=True)
        if exact:
            close &= (np.signbit(ours) == np.signbit(theirs)) | np.isnan(theirs)
        assert close.all(), f"{got!r}, but eager gives {want!r}"


def assert_same_observations(got, want, exact=False):
    assert [type(x) for x in got] == [type(x) for x in want], f"{got!r}, but eager gives {want!r}"
    for a, b in zip(got, want, strict=True):
        if isinstance(b, np.ndarray | np.generic | float | complex):
            with np.errstate(all="ignore"):
                assert_same_array(np.asarray(a), np.asarray(b), exact)
        elif isinstance(b, Exception):
            assert str(a) == str(b), f"{a!r}, but eager raises {b!r}"
        elif not isinstance(b, np.random.Generator | np.random.RandomState):
            assert a is b or a == b, f"{a!r}, but eager gives {b!r}"
    ours, eagers = (relations([x for x in xs if isinstance(x, np.ndarray)]) for xs in (got, want))
    assert ours == eagers, f"aliasing is {ours}, but eager's is {eagers}"


def observe(f, args, mode):
    """The arguments and all their memory after the call, then its outcome; and its warnings."""
    roots = {}
    args = twin(args, roots)
    with mode(), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            outcome = leaves(f(*args))
        except dy2st.CaptureError:
            raise
        except Exception as error:
            outcome = [error]
    return [*leaves(args), *roots.values(), *outcome], [
        (w.category, str(w.message)) for w in warned
    ]


def compare(source, f, compiled, args, exact=False, mode=contextlib.nullcontext):
    """Makes one call each way. Gives the exception that eager raised, if any."""
    want, wanted_warnings = observe(f, args, mode)
    try:
        got, got_warnings = observe(compiled, args, mode)
        assert_same_observations(got, want, exact)
        assert got_warnings == wanted_warnings, f"{got_warnings}, but eager gives {wanted_warnings}"
    except (AssertionError, dy2st.CaptureError) as error:
        described = [
            (x.dtype, x.shape, x.strides) if isinstance(x, np.ndarray) else x for x in args
        ]
        raise AssertionError(f"{source}\non {described}\n{error}") from None
    return want[-1] if isinstance(want[-1], Exception) else None


def function_of(source, args):
    dy2st.reset()
    return program(source, len(args)) if isinstance(source, str) else source


def check(source, *args, compiles=True, runs=True, exact=False, mode=contextlib.nullcontext):
    """Asserts that a program does what it does eagerly.

    With `compiles`, it must succeed and be captured whole, and with `runs` too, a kernel must run
    to its end. With `exact`, floats must have eager's bits, NaNs aside.
    """
    f = function_of(source, args)
    outcome = compare(source, f, dy2st.compile(f, fullgraph=compiles), args, exact, mode)
    if compiles:
        assert outcome is None, f"{source}\neager raises {outcome!r}"
        assert not runs or dy2st.stats().runs > 0, f"{source}\nno kernel ran"


def check_calls(source, calls, compiles=1, runs=True, exact=False, mode=contextlib.nullcontext):
    """The same under `dynamic=True`, for several lists of arguments in turn.

    It must be captured whole, and at most `compiles` times. With `runs`, every call must run a
    kernel to its end, so none may be rolled back.
    """
    f = function_of(source, calls[0])
    compiled = dy2st.compile(f, fullgraph=True, dynamic=True)
    for args in calls:
        before = dy2st.stats().runs
        outcome = compare(source, f, compiled, args, exact, mode)
        assert outcome is None, f"{source}\neager raises {outcome!r}"
        assert not runs or dy2st.stats().runs > before, f"{source}\nno kernel ran on {args}"
    assert dy2st.stats().compiles <= compiles, f"{source}\n{dy2st.stats().compiles} compiles"


def check_outcomes(source, calls, exact=False, mode=contextlib.nullcontext):
    """The same for calls that may raise, warn or be left to eager."""
    f = function_of(source, calls[0])
    compiled = dy2st.compile(f, dynamic=True)
    for args in calls:
        compare(source, f, compiled, args, exact, mode)
