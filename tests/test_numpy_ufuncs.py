"""NumPy's ufuncs and operators: dtypes, layouts, values and floating-point errors."""

import contextlib
import itertools
import random

import numpy as np
import pytest
from numpy_oracle import (
    COMPLEX,
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    LAYOUTS,
    NAN,
    REALS,
    WRITABLE_LAYOUTS,
    check,
    check_calls,
    check_outcomes,
    program,
    sample,
    seeds,
)

import dy2st

EXACT_UNARY = """negative positive conjugate absolute fabs square reciprocal sign floor ceil trunc
    rint isnan isinf isfinite signbit invert logical_not sqrt""".split()
ROUNDED_UNARY = """cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh
    cosh tanh arcsinh arccosh arctanh degrees rad2deg radians deg2rad""".split()
EXACT_BINARY = """equal not_equal less less_equal greater greater_equal add subtract multiply divide
    floor_divide remainder fmod maximum minimum heaviside copysign nextafter bitwise_and bitwise_or
    bitwise_xor left_shift right_shift logical_and logical_or logical_xor""".split()
ROUNDED_BINARY = "power float_power hypot logaddexp logaddexp2 arctan2 fmax fmin".split()
OPERATORS = "+ - * / // % ** << >> & | ^ == != < <= > >=".split()
EXPONENTS = (0, 1, 2, 3, 4, 7, 0.5, 1.5, 2.0, 2.5, -0.5, -1, -1.5, -2, -3)
ERROR_KINDS = ("divide", "over", "invalid")


def quietly():
    return np.errstate(all="ignore")


def succeeds(source, *args):
    try:
        with quietly():
            program(source, len(args))(*(x.copy() if type(x) is np.ndarray else x for x in args))
    except (TypeError, ValueError, OverflowError):
        return False
    return True


def check_if_valid(source, *args, **options):
    """It must compile wherever NumPy takes it, and raise NumPy's error elsewhere."""
    check(source, *args, compiles=succeeds(source, *args), mode=quietly, **options)


def specials(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.5, 1, 2, 3, 1000, info.max, INF]
        return np.array([*sizes, *(-size for size in sizes), NAN], dtype)
    info = np.iinfo(dtype)
    small = [n for n in (-3, -1, 0, 1, 2, 7, 64) if n >= info.min]
    return np.array([*small, info.min, info.min + 1, info.max // 2 + 1, info.max], dtype)


def grid(dtype, arity):
    return [x.ravel() for x in np.meshgrid(*[specials(dtype)] * arity)]


def assert_reports_as_numpy(source, columns, as_scalars=False):
    """Each kind of error is raised for just the elements for which NumPy raises it."""
    f = program(source, len(columns))

    def raises(function, args):
        try:
            function(*args)
        except FloatingPointError:
            return True
        except (ValueError, OverflowError):
            pass
        return False

    def operands(values):
        return [x if as_scalars else np.full(2, x) for x in values]

    rows = [operands(values) for values in zip(*columns, strict=True)]
    for kinds in [ERROR_KINDS, *((kind,) for kind in ERROR_KINDS)]:
        dy2st.reset()
        compiled = dy2st.compile(f, fullgraph=True)
        with np.errstate(all="ignore", **dict.fromkeys(kinds, "raise")):
            failing = [args for args in rows if raises(f, args)]
            pool = (operands([x.dtype.type(n) for x in columns]) for n in (0.5, 2, 0))
            harmless = next(args for args in pool if not raises(f, args))
            for count, args in enumerate(failing):
                # A segment that only ever fails is given up, and would prove nothing.
                compiled(*harmless)
                assert dy2st.stats().runs > count, f"{source} does not run"
                assert raises(compiled, args), f"{source} misses {kinds} on {args}"


@pytest.mark.parametrize("name", EXACT_UNARY + ROUNDED_UNARY)
def test_unary_ufuncs(name):
    source, rng = f"np.{name}(x)", random.Random(name)
    for dtype in (*rng.sample(REALS[:-3], 3), *FLOATS):
        x = sample((3, 1, 5), dtype, rng.choice(LAYOUTS))
        check_if_valid(source, x, runs=dtype in FLOATS)
    for dtype in FLOATS if name != "invert" else ():
        check(source, specials(dtype), exact=name in EXACT_UNARY, mode=quietly)
        assert_reports_as_numpy(source, grid(dtype, 1))


@pytest.mark.parametrize("name", EXACT_BINARY + ROUNDED_BINARY)
def test_binary_ufuncs(name):
    source, rng = f"np.{name}(x, y)", random.Random(name)
    for seed in seeds(6):
        shapes = rng.choice([((3, 4), (3, 4)), ((2, 1, 3), (4, 1)), ((5,), ()), ((3, 1, 4),) * 2])
        x, y = (sample(s, rng.choice(REALS), rng.choice(LAYOUTS), seed) for s in shapes)
        if name == "nextafter":
            x = x.astype(float)
        check_if_valid(source, x, abs(y) if name == "power" else y, runs=False)
    for dtype in (*rng.sample(INTEGERS, 2), *FLOATS[name == "nextafter" :]):
        x, y = grid(dtype, 2)
        if "power" in name:
            x, y = (
                z[
                    (y != 0.5) & (y >= 0) & (y < 64)
                    | (y != y)
                    | (y == -1.0) & (x == x) & (dtype.kind == "f")
                ]
                for z in (x, y)
            )
        if succeeds(source, x, y):
            may_fail = dtype.itemsize < 8 and name in ("floor_divide",)
            check(source, x, y, exact=name in EXACT_BINARY, mode=quietly, runs=not may_fail)
            assert_reports_as_numpy(source, grid(dtype, 2))


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_ufuncs(dtype):
    x, y = sample((3, 4), dtype, "F"), sample((4,), dtype, seed=1)
    check("x + y, x - 2, x * y, x / y, 2j * x.real, x**2, x**3, x**-1, x**0.5, x == y, -x", x, y)
    check("abs(x), x.conj(), np.angle(x), np.rint(x), np.isfinite(x), np.isnan(x), x / 3.0", x)
    for name in "exp log sqrt sin cos tan sinh cosh tanh".split():
        check(f"np.{name}(x)", x)
    parts = specials(x.real.dtype)[[0, 7, 8, 12, 18]]
    odd = [np.array([complex(a, b)] * 2, dtype) for a in parts for b in parts]
    for source in ("x * y", "x / y", "y / x", "abs(x)", "np.exp(x)", "np.sqrt(x)", "x**3"):
        check_outcomes(source, [(z, y[:2]) for z in odd for z in (z, y[2:], y[2:])])


@pytest.mark.parametrize("symbol", OPERATORS)
def test_operators(symbol):
    rng = random.Random(symbol)

    def operand():
        dtype = rng.choice(REALS)
        array = abs(sample((2, 3), dtype, rng.choice(WRITABLE_LAYOUTS), rng.randrange(99)))
        return rng.choice([array, array, array[0, 0], array[0, 0, ...]])

    for _ in seeds(6):
        x, y = operand(), rng.choice([operand(), operand(), 3, 2.5, True, [1, 2, 3]])
        if symbol == "*" and type(y) is list and np.ndim(x) == 0:
            continue
        check_if_valid(f"x {symbol} y", x, y, runs=False)
        if type(y) is not list:
            check_if_valid(f"y {symbol} x", x, y, runs=False)
        if symbol not in OPERATORS[-6:]:
            check_if_valid(f"x {symbol}= y; x", x, y, runs=False)


@pytest.mark.parametrize("exponent", EXPONENTS)
def test_constant_powers(exponent):
    for dtype in FLOATS[1:]:
        values = specials(dtype)
        check(f"x**{exponent}", values, mode=quietly)
        check(f"np.signbit(np.nan_to_num(x**{exponent}))", values, mode=quietly)
        check_calls(f"x**{exponent}", [(x,) for x in values], mode=quietly)
        assert_reports_as_numpy(f"x**{exponent}", [values])
        assert_reports_as_numpy(f"x**{exponent}", [values], as_scalars=True)
        check_outcomes(f"np.power(x, {exponent})", [(np.full(2, x),) for x in values[[9, 3, 17]]])
    for dtype in (bool, "int8", "uint64"):
        check_if_valid(f"x**{exponent}", sample((5,), dtype))


@pytest.mark.parametrize("mode", [contextlib.nullcontext, quietly])
def test_negative_powers_reach_the_denormals(mode):
    for source, x in (("x**-2 * 1e300 * 1e10", 1e155), ("x**-1.5 * 1e300 * 1e9", 1e206)):
        check_outcomes(source, [(np.full(3, x),)], mode=mode)


@pytest.mark.parametrize("constant", ["0.0", "1e-30", "0.5", "-1", "3", "1e30", "1e300", "INF"])
def test_errors_with_a_constant_operand(constant):
    for form in ("x + {}", "{} - x", "x * {}", "x / {}", "{} / x"):
        for dtype in FLOATS[1:]:
            calls = [(np.full(2, z, dtype),) for x in specials(dtype) for z in (x, NAN)]
            check_outcomes(form.format(constant), calls, exact=True)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_scalars_report_overflow(dtype):
    for source in ("x + y", "x - y", "x * y", "x // y", "divmod(x, y)"):
        assert_reports_as_numpy(source, grid(dtype, 2), as_scalars=True)
    for source in ("-x", "abs(x)", "x + 1", "x - 1", "2 * x", "x * 7 // 4 % 8"):
        assert_reports_as_numpy(source, grid(dtype, 1), as_scalars=True)
    check("x + y, x * y, -x", *grid(dtype, 2))


def test_python_ints_by_value():
    numbers = (1, 127, 128, -1, -129, 255, 256, 2**40, 2**63 - 1, 2**63, 2**64, -(2**63), 3)
    for dtype in map(np.dtype, ("int8", "uint8", "int64", "uint64", "float16", "float32")):
        for source in ("x + y", "x < y, y == x"):
            check_outcomes(source, [(specials(dtype), n) for n in numbers], exact=True)
        if dtype.kind != "f":
            check("x < 300, x != -1, x >= 2**63, -200 <= x", specials(dtype))
    check(
        "x < y, x == y, y <= x", specials(np.dtype("int64"))[:, None], specials(np.dtype("uint64"))
    )


def test_keyword_arguments():
    rng = random.Random(0)
    for seed in seeds(22):
        x, y = (sample((3, 4), rng.choice(REALS), rng.choice(LAYOUTS), seed) for _ in "xy")
        out = sample(
            rng.choice([(3, 4), (2, 3, 4)]), rng.choice(DTYPES), rng.choice(WRITABLE_LAYOUTS)
        )
        options = rng.sample(["out=z", "dtype='f4'", "casting='unsafe'", "order='F'"], 2)
        name = rng.choice(["add", "multiply", "divide", "maximum"])
        check_if_valid(f"np.{name}(x, y, {', '.join(options)})", x, y, out, runs=False)
    source = "np.add(x, 1, out=y, where=x > 0)"
    check(source, sample((4,), "int32"), sample((3, 4), "int32", "F"))
    check(source, sample((4,)), sample((4,), "complex64"), compiles=False)
    check("np.add(x, 1, y), np.negative(x, out=(x,))", sample((4,)), sample((4,), seed=1))


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.3.0", reason="it is newer")
def test_an_array_of_rank_0_on_request():
    check("np.add(x, 1, out=...)", np.float64(2))


def test_masked_elements_report_nothing():
    x = np.array([0.0, -1, 2, NAN, 4])
    for call in ("divide(1, x", "log(x", "sqrt(x", "arctanh(x / 8", "power(x, -1.5", "arccosh(x"):
        check(f"np.{call}, out=y, where=x > 1)", x, np.zeros(5))
    check("np.floor_divide(7, x, out=y, where=x != 0)", np.arange(5), np.ones(5, int))


def test_overlap_reads_the_inputs_first():
    for source in (
        "np.add(x[1:], x[:-1], out=x[1:])",
        "x += x.T; x",
        "x[::-1] *= x; x",
        "x -= x[0]; x",
    ):
        check(source, sample((4, 4)), exact=True)


def test_casts_report_errors():
    for source, target in itertools.product(
        FLOATS[1:], ("int8", "int32", "int64", "uint32", "f2", "f4")
    ):
        assert_reports_as_numpy(f"x.astype('{target}')", [specials(source)])
    assert_reports_as_numpy("x.astype('f2')", [specials(np.dtype("int32"))])


def test_reported_underflow_is_numpys():
    def strictly():
        return np.errstate(all="raise")

    tiny = np.full(3, 1e-300)
    for source in ("x * x", "x / 1e100", "np.exp(-1 / x)", "x.astype('f4')", "x @ x", "x.prod()"):
        check_outcomes(source, [(tiny,)] * 2, mode=strictly)
    check("abs(x - 1) + x", tiny, mode=strictly)


def test_unused_results_still_report():
    check_outcomes("1 / x; (1 / x)[0] + x", [(np.ones(3),), (np.array([1.0, 1, 0]),)])


def test_layouts_follow_the_iterator():
    rng = random.Random(1)
    for seed in seeds(45):
        shape = [rng.choice([1, 2, 3]) for _ in range(rng.randint(2, 4))]
        shapes = [[rng.choice([n, n, n, 1]) for n in shape[rng.choice([0, 0, 1]) :]] for _ in "xy"]
        x, y = (
            sample(s, rng.choice(["f8", "f8", "f4"]), rng.choice(LAYOUTS), seed + i)
            for i, s in enumerate(shapes)
        )
        check("x + y, -x, np.where(x > 0, y, 1), np.clip(x, y, 2), np.divmod(x, y)", x, y)


def test_a_large_temporary_keeps_its_layout():
    x = sample((200, 200))
    check("x.T * 2 + x, x + x.T * 2, x - x.T * 2", x, compiles=False)


def test_sizes_and_numbers_may_vary():
    calls = [
        (sample((n, n + 1), layout="F"), sample((n + 1,), "int32"), n / 3, n) for n in (4, 5, 9)
    ]
    check_calls("(x - y) * z + u, y * u // 3, x[1:] > z, abs(x) ** z, y < u", calls)


@pytest.mark.parametrize(
    "source",
    [
        "np.where(x > 0, x, 0), np.where(y, 1, 2.5), np.where(True, x, y)",
        "np.clip(x, -1, 2), x.clip(max=y), x.clip(0), np.clip(x, y, 3), np.clip(x, min=1)",
        "np.isclose(x, y), np.isclose(x, 1, atol=1), np.allclose(x, x), np.isclose(1, x.sum())",
        "np.array_equal(x, y), np.array_equal(x, x + 0, equal_nan=True)",
        "np.nan_to_num(x), np.polyval([1, 2.5, 3], x), np.polyval(y, 2), x.conj()",
        "np.add.outer(x, y), np.less.outer(y, y), np.gcd(y, 6), np.lcm(y, 4), np.ldexp(x, y)",
        "x.tolist(), x[0, 0].tolist(), round(x[0, 1]), abs(x[0, 0]), x[1, 1].is_integer()",
    ],
)
def test_elementwise_functions(source):
    for dtype, layout in (("float64", "C"), ("float32", "F"), ("int16", "reversed")):
        check(source, sample((3, 4), dtype, layout), sample((4,), "int32", seed=1))


def test_rounding_and_clipping_are_exact():
    for dtype in FLOATS:
        x = np.concatenate([specials(dtype), sample((30,), dtype)])
        source = "x.round(), np.round(x, 2), np.around(x, -1), round(x[20], 1), np.clip(x, 0, 1)"
        check(source, x, exact=True, mode=quietly)
        check(
            "np.clip(x, -x, 2), np.nan_to_num(x.astype('f4'), nan=3)", x, exact=True, mode=quietly
        )
    assert_reports_as_numpy("np.round(x, 3)", [specials(FLOATS[2])])
    check("np.clip(x, -1, 300), np.clip(x, 3, 300), x.round(1), x.tolist()", sample((99,), "uint8"))


@pytest.mark.parametrize("name", ["add", "subtract", "maximum", "minimum"])
def test_at(name):
    places = np.array([0, 2, 2, -1, 0, 2])
    for dtype in ("float64", "float32", "int64", "int8"):
        x, values = sample((4, 3), dtype, "F"), sample((6,), dtype, seed=1)
        check(
            f"np.{name}.at(x, y, z[:, None]); np.{name}.at(x, (y, y % 3), z); x", x, places, values
        )
    calls = [(np.zeros(4), y, np.full(6, z)) for y in (places, places + 2) for z in (1, 1e308, NAN)]
    check_outcomes(f"np.{name}.at(x, y, z); x", [(np.full(4, NAN), places, np.ones(6)), *calls])


def test_a_numpy_tolerance_keeps_its_precision():
    source = """
    below = 1.0 - 1e-10
    strong = np.float64(below / 2)
    np.isclose(x, 2, atol=0, rtol=below / 2), np.isclose(x, 2, atol=0, rtol=strong)
    """
    check(source, np.ones(2, np.float32))


@pytest.mark.parametrize("dtype", ["int8", "int16", "uint16", "int32", "uint32"])
def test_division_by_a_constant_is_exact_beside_its_multiples(dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for divisor in (3, 7, 100, most // 3, most):
        multiples = np.linspace(least, most, 3000).astype(int) // divisor * divisor
        x = (multiples[:, None] + [-1, 0, 1, divisor - 1]).clip(least, most).astype(dtype)
        check(f"x // {divisor}", x)


@pytest.mark.parametrize("source", ["a + b", "a - b", "5 - a", "a * 3", "a * b", "divmod(a, 4)"])
def test_python_ints_from_an_array_never_wrap(source):
    source = f"a, b = int(x[0]), int(x[1]); {source}"
    check(source, np.array([-7, 3]))
    edges = (-7, 2**62 - 1, 2**62, 2**63 - 1, -(2**63))
    for pair in itertools.product(edges, repeat=2):
        check(source, np.array(pair), compiles=False)
