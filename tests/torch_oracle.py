"""Runs a program eagerly and compiled, and compares all that a caller can see of its tensors."""

import contextlib
import random
import textwrap
import warnings

import torch
import torch.nn.functional as F

import dy2st

FLOATS = (torch.float32, torch.float64)
INTEGERS = (torch.int32, torch.int64)
NUMBERS = FLOATS + INTEGERS
DTYPES = (*NUMBERS, torch.bool)
LAYOUTS = ("contiguous", "permuted", "gapped", "expanded", "channels_last")
NAMES = "xyzuvw"
TOLERANCES = {
    torch.float16: 2**-10,
    torch.bfloat16: 2**-7,
    **dict.fromkeys((torch.float32, torch.complex64), 2e-5),
    **dict.fromkeys((torch.float64, torch.complex128), 1e-12),
}
INF, NAN = float("inf"), float("nan")


def program(source, arity):
    """Makes a function of x, y, z... from lines of source, whose last is the returned value."""
    *statements, result = textwrap.dedent(source).strip().replace("; ", "\n").split("\n")
    body = textwrap.indent("\n".join([*statements, f"return {result}"]), "    ")
    scope = {"torch": torch, "F": F, "INF": INF, "NAN": NAN}
    exec(f"def f({', '.join(NAMES[:arity])}):\n{body}", scope)
    return scope["f"]


def sample(shape, dtype=torch.float32, layout="contiguous", seed=0):
    """A seeded tensor. Integers are never zero, so that they can divide."""
    rng, generator = random.Random(seed), torch.Generator().manual_seed(seed)
    rank = len(shape)
    order = list(range(rank))
    if layout in ("permuted", "gapped"):
        rng.shuffle(order)
    elif layout == "channels_last" and rank > 2:
        order = [0, *order[2:], 1]
    stored = [shape[axis] for axis in order]
    if layout == "gapped":
        stored = [2 * size + 1 for size in stored]
    elif layout == "expanded" and rank:
        stored[rng.randrange(rank)] = 1

    wide = torch.complex128 if dtype.is_complex else torch.float64
    values = torch.randn(stored, dtype=wide, generator=generator) * 2
    if not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool):
        values = (values * 2 + values.sign()).long()
    x = values > 0 if dtype == torch.bool else values.to(dtype)
    if layout == "gapped":
        x = x[(slice(1, None, 2),) * rank]
    x = x.permute([order.index(axis) for axis in range(rank)])
    return (x.expand(shape) if layout == "expanded" else x).detach()


def twin(x):
    """An equal argument that shares no memory, and lies at the same place in its own storage."""
    if not isinstance(x, torch.Tensor):
        return x
    storage = x.untyped_storage().clone()
    copy = torch.empty(0, dtype=x.dtype).set_(storage, x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)


def leaves(result):
    if isinstance(result, tuple | list):
        return [type(result), *(leaf for item in result for leaf in leaves(item))]
    return [result]


def relations(tensors, inputs):
    """For each tensor: the first that it is, the first it shares memory with, and its base."""

    def first(test, candidates):
        return next((i for i, candidate in enumerate(candidates) if test(candidate)), None)

    return [
        (
            first(lambda other, x=x: other is x, tensors),
            first(lambda other, x=x: torch._C._is_alias_of(other, x), tensors),
            first(lambda other, x=x: other is x._base, inputs),
        )
        for x in tensors
    ]


def metadata(x):
    flags = x.requires_grad, x.is_inference(), x.is_conj()
    return x.dtype, x.shape, x.stride(), x.storage_offset(), *flags


def assert_same_tensor(got, want, signed_zeros):
    assert metadata(got) == metadata(want), f"{metadata(got)}, but eager gives {metadata(want)}"
    got, want = got.detach(), want.detach()
    tolerance = TOLERANCES.get(want.dtype, 0)
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True)
    if signed_zeros and want.is_floating_point():
        assert torch.equal(got.signbit()[want == 0], want.signbit()[want == 0]), (got, want)


def observe(f, args, mode):
    with mode(), warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            return leaves(f(*args)), [warning.category for warning in warned]
        except dy2st.CaptureError:
            raise
        except Exception as error:
            return [error], []


def check(source, *args, compiles=True, runs=True, signed_zeros=False, mode=contextlib.nullcontext):
    """Asserts that a program does what it does eagerly.

    With `compiles`, it must succeed and be captured whole, and with `runs` too, a kernel must run.
    """
    f = program(source, len(args)) if isinstance(source, str) else source
    dy2st.reset()
    compiled = dy2st.compile(f, fullgraph=compiles)
    outcome = compare(source, f, compiled, args, signed_zeros, mode)
    if compiles:
        assert outcome is None, f"{source}\neager raises {outcome!r}"
        assert not runs or dy2st.stats().runs > 0, f"{source}\nno kernel ran"


def check_calls(source, calls, compiles=1, runs=True, signed_zeros=False):
    """The same under `dynamic=True`, for several lists of arguments in turn.

    It must be captured whole, and at most `compiles` times. With `runs`, every call must run a
    kernel to its end, so none may be rolled back.
    """
    f = program(source, len(calls[0]))
    dy2st.reset()
    compiled = dy2st.compile(f, fullgraph=True, dynamic=True)
    for args in calls:
        before = dy2st.stats().runs
        outcome = compare(source, f, compiled, args, signed_zeros)
        assert outcome is None, f"{source}\neager raises {outcome!r}"
        assert not runs or dy2st.stats().runs > before, f"{source}\nno kernel ran on {args}"
    assert dy2st.stats().compiles <= compiles, f"{source}\n{dy2st.stats().compiles} compiles"


def check_outcomes(source, calls):
    """The same for calls that may raise or be left to eager."""
    f = program(source, len(calls[0]))
    dy2st.reset()
    compiled = dy2st.compile(f, dynamic=True)
    for args in calls:
        compare(source, f, compiled, args)


def compare(source, f, compiled, args, signed_zeros=False, mode=contextlib.nullcontext):
    """Makes one call each way. Gives the exception that eager raised, if any."""
    eager_args, compiled_args = [twin(x) for x in args], [twin(x) for x in args]
    want, wanted_warnings = observe(f, eager_args, mode)
    got, got_warnings = observe(compiled, compiled_args, mode)
    try:
        assert_same_observations(got, want, compiled_args, eager_args, signed_zeros)
        assert got_warnings == wanted_warnings
    except AssertionError as error:
        described = [metadata(x)[:3] if isinstance(x, torch.Tensor) else x for x in args]
        raise AssertionError(f"{source}\non {described}\n{error}") from None
    return want[0] if isinstance(want[0], Exception) else None


def assert_same_observations(got, want, compiled_args, eager_args, signed_zeros):
    got, want = compiled_args + got, eager_args + want
    assert [type(x) for x in got] == [type(x) for x in want], f"{got[-1]!r} and {want[-1]!r}"
    for a, b in zip(got, want, strict=True):
        if isinstance(b, torch.Tensor):
            assert_same_tensor(a, b, signed_zeros)
        elif not isinstance(b, Exception):
            assert a is b or a == b or (a != a and b != b), f"{a!r}, but eager gives {b!r}"

    def tensors(values):
        return [x for x in values if isinstance(x, torch.Tensor)]

    def versions(values):
        return [x._version for x in tensors(values) if not x.is_inference()]

    ours = relations(tensors(got), tensors(compiled_args))
    eagers = relations(tensors(want), tensors(eager_args))
    assert ours == eagers, f"aliasing is {ours}, but eager's is {eagers}"
    assert versions(compiled_args) == versions(eager_args), "the inputs' versions differ"
