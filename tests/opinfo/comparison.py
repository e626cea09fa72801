"""Makes one call eagerly and compiled, and tells the first thing that a caller could see differ."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

import dy2st

ULPS = {2: 1, 4: 6, 8: 8}  # Allowed beyond four times eager's error, by the bytes in a float.


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple
    kwargs: dict

    def mapped(self, change):
        """The same call with `change` applied to each argument that is no container."""
        return Call(self.function, *mapped((self.args, self.kwargs), change))

    def tensors(self):
        return [x for x in leaves((self.args, self.kwargs)) if isinstance(x, torch.Tensor)]

    def __str__(self):
        def described(x):
            if not is_dense(x):
                return x
            return f"{str(x.dtype).removeprefix('torch.')}{list(x.shape)}/{list(x.stride())}"

        _, args, kwargs = self.mapped(described)
        return " ".join(f"{args} {kwargs or ''}".replace("'", "").split())[:300]


class Observation(NamedTuple):
    arguments: list  # The tensors among them, after the call.
    results: list
    error: Exception | None
    warnings: list
    next_draw: float


def is_dense(x):
    return isinstance(x, torch.Tensor) and x.layout == torch.strided and x.is_cpu


def mapped(value, change):
    if type(value) in (tuple, list):
        return type(value)(mapped(item, change) for item in value)
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    return change(value)


def leaves(value):
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [type(value), *(leaf for item in items for leaf in leaves(item))]
    return [value]


def copied(call):
    """On new memory, in which the tensors lie and overlap as they did in the old."""
    storages, tensors = {}, {}

    def copy(x):
        if not is_dense(x) or x.is_conj() or x.is_neg():
            return x.clone() if isinstance(x, torch.Tensor) else x
        if id(x) not in tensors:
            old = x.untyped_storage()
            if old not in storages:
                storages[old] = old.clone()
            new = x.new_empty(0).set_(storages[old], x.storage_offset(), x.shape, x.stride())
            tensors[id(x)] = new.requires_grad_(x.requires_grad)
        return tensors[id(x)]

    return call.mapped(copy)


def more_exact(x):
    """In float64. Nothing is wider than that, so there eager's error is gauged by how far its
    result moves when the arguments move by an ulp."""
    if isinstance(x, torch.dtype) and x.is_floating_point:
        return torch.float64
    if not isinstance(x, torch.Tensor) or not x.is_floating_point():
        return x
    return x * (1 + torch.finfo(x.dtype).eps) if x.dtype == torch.float64 else x.double()


def invoke(function, args, kwargs):
    return function(*args, **kwargs)


def forward(wrap):
    """The plainest way to make a call. A way is given what compiles a function, or leaves it be."""
    return wrap(invoke)


def eagerly(way):
    return way(lambda function: function)


def in_float64(invoker):
    def wide(*call):
        torch.set_default_dtype(torch.float64)
        try:
            return invoker(*call)
        finally:
            torch.set_default_dtype(torch.float32)

    return wide


class Manner(NamedTuple):
    """How an operator's values are compared."""

    is_pointwise: bool = True
    has_values: bool = True
    has_signed_zeros: bool = True
    way: Callable[..., Any] = forward


def observe(invoker, call):
    call = copied(call)
    results, error = [], None
    torch.default_generator.manual_seed(0)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        try:
            results = leaves(invoker(*call))
        except Exception as raised:
            error = raised
    said = [(warning.category, str(warning.message)) for warning in warned]
    return Observation(call.tensors(), results, error, said, torch.rand(()).item())


def observe_compiled(call, dynamic, way=forward):
    """Also gives why the call did not stay in compiled code, or None if it did."""
    dy2st.reset()
    got = observe(way(lambda f: dy2st.compile(f, fullgraph=True, dynamic=dynamic)), call)
    if isinstance(got.error, dy2st.CaptureError):
        reason = str(got.error).partition("fullgraph=True: ")[2].partition("\n")[0]
        return observe(way(lambda f: dy2st.compile(f, dynamic=dynamic)), call), reason
    stats = dy2st.stats()
    departures = {
        "it raises": got.error,
        "it is a library call": stats.library_calls,
        "it takes a value exit": stats.exits,
        "its work is dropped at run time": stats.breaks + stats.eager_ops,
    }
    return got, next((reason for reason, count in departures.items() if count), None)


def metadata(tensors):
    def first(test):
        return next((i for i, other in enumerate(tensors) if test(other)), None)

    return [
        {
            "dtype": x.dtype,
            "shape": tuple(x.shape),
            "strides": x.stride(),
            "offset": x.storage_offset(),
            "flags": (x.requires_grad, x.is_conj(), x.is_neg()),
            "identity": first(lambda other, x=x: other is x),
            "memory": first(lambda other, x=x: torch._C._is_alias_of(other, x)),
            "base": first(lambda other, x=x: other is x._base),
        }
        for x in tensors
    ]


def largest(x):
    finite = x.double().abs().nan_to_num(0, 0, 0)
    return finite.max().item() if finite.numel() else 0.0


def float_difference(got, want, exact, inputs):
    """Without `inputs`, each element is judged alone. With them, errors count against the largest
    of eager's and ulps are those of the largest number about, since sums may cancel."""
    limits = torch.finfo(want.dtype)
    ulps = ULPS[want.dtype.itemsize]
    got, want = got.double(), want.double()
    exact = want if exact is None else torch.where(exact.isfinite(), exact.double(), want)
    is_wrong = (got == 0) & (want == 0) & (got.signbit() != want.signbit())
    eagers, size = (want - exact).abs(), exact.abs()
    if inputs is not None:
        eagers, size = largest(eagers), max(map(largest, [size, *inputs]))
    is_near = (got - exact).abs() <= 4 * eagers + ulps * limits.eps * (size + limits.tiny)
    is_wrong |= ~((got == want) | (got.isnan() & want.isnan()) | (is_near & want.isfinite()))
    if not is_wrong.any():
        return None
    ours, theirs, true = (x[is_wrong][0].item() for x in (got, want, exact))
    return f"{ours!r} at {is_wrong.nonzero()[0].tolist()}; eager {theirs!r}, float64 {true!r}"


def real_tensor(x):
    if not isinstance(x, torch.Tensor):
        return torch.tensor(x, dtype=torch.float64) if type(x) is float else None
    x = x.detach().to_dense().resolve_conj().resolve_neg()
    return torch.view_as_real(x) if x.is_complex() else x


def has_same_bits(a, b):
    return torch.equal(a, b) and (
        not a.is_floating_point() or torch.equal(a.signbit(), b.signbit())
    )


def value_difference(call, got, want, manner):
    exacts = None
    for i, pair in enumerate(zip(got.arguments + got.results, want.arguments + want.results)):  # noqa: B905
        ours, theirs = map(real_tensor, pair)
        if theirs is None:
            if pair[0] != pair[1] and repr(pair[0]) != repr(pair[1]):
                return f"{pair[0]!r}; eager {pair[1]!r}"
        elif theirs.is_meta or has_same_bits(ours, theirs):
            continue
        elif not theirs.is_floating_point():
            return f"{ours.flatten().tolist()[:12]}; eager {theirs.flatten().tolist()[:12]}"
        else:
            if exacts is None:
                wide = observe(in_float64(eagerly(manner.way)), call.mapped(more_exact))
                exacts = dict(enumerate([] if wide.error else wide.arguments + wide.results))
            exact = real_tensor(exacts.get(i))
            exact = exact if exact is not None and exact.shape == theirs.shape else None
            inputs = [real_tensor(x) for x in call.tensors() if x.is_floating_point()]
            inputs = inputs or [torch.ones(())]
            if not manner.has_signed_zeros:
                ours, theirs = ours + 0, theirs + 0
            if found := float_difference(
                ours, theirs, exact, None if manner.is_pointwise else inputs
            ):
                return found
    return None


def difference(call, got, want, manner):
    def facts(seen):
        tensors = [x for x in seen.arguments + seen.results if is_dense(x)]
        yield "the error", (type(seen.error), str(seen.error))
        yield "the warnings", seen.warnings
        yield "the next random draw", seen.next_draw
        yield "the types", [type(x) for x in seen.results]
        yield "the versions", [x._version for x in seen.arguments]
        for i, entries in enumerate(metadata(tensors)):
            yield from ((f"tensor {i}'s {name}", entry) for name, entry in entries.items())

    for (name, ours), (_, theirs) in zip(facts(got), facts(want), strict=True):
        if ours != theirs:
            return f"{name}: {ours}; eager {theirs}"
    return value_difference(call, got, want, manner) if manner.has_values else None
