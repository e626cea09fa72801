"""The calls that one entry of the database gives, and what became of them."""

import collections
import dataclasses
import itertools
import warnings

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like

import dy2st

from .comparison import Call, Manner, difference, invoke, is_dense, observe, observe_compiled

DTYPES = ("float32", "float64", "int64", "bool", "bfloat16")
USUAL_VARIANTS = ("function", "noncontiguous", "method", "inplace", "out", "alias", "error")
VARIANTS = (*USUAL_VARIANTS, "transposed", "dynamic", "special")
SPECIAL = (float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 1.0, -1.0)

# Eager's own result is a difference of terms near 1, so near a zero its error is absolute.
CANCELLING = ("digamma",)

# The database wraps some operators to seed them, which observe() does outside the compiled call.
database.wrapper_set_seed = lambda function, *args, **kwargs: function(*args, **kwargs)
OPERATORS = {entry.full_name: entry for entry in database.op_db}


@dataclasses.dataclass
class Tally:
    calls: int = 0
    ran_kernels: bool = False
    dtypes: set = dataclasses.field(default_factory=set)  # Those that have samples.
    # Why calls that succeed eagerly left compiled code, by variant and dtype.
    reasons: dict = dataclasses.field(default_factory=lambda: collections.defaultdict(set))
    differences: list = dataclasses.field(default_factory=list)

    def obstacles(self, variants=("function",), dtypes=DTYPES):
        """What keeps those calls from being wholly compiled."""
        if self.dtypes.isdisjoint(dtypes):
            return {"it has no samples in these dtypes"}
        return set().union(*(self.reasons[key] for key in itertools.product(variants, dtypes)))


def gapped(x):
    return noncontiguous_like(x) if is_dense(x) else x


def transposed(x):
    """The same elements, with the first axis innermost."""
    if not is_dense(x):
        return x
    order = list(range(x.dim()))[::-1]
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(order)


def with_special_values(x):
    if not is_dense(x) or not x.is_floating_point():
        return x
    special = torch.tensor(SPECIAL, dtype=x.dtype)[torch.randint(len(SPECIAL), x.shape)]
    return torch.where(torch.rand(x.shape) < 0.3, special, x)


def varied(entry, call, variant):
    """The calls that a variant makes of one sample."""
    changes = {"noncontiguous": gapped, "transposed": transposed, "special": with_special_values}
    if variant in changes:
        return [call.mapped(changes[variant])]
    if variant in ("method", "inplace"):
        function = entry.method_variant if variant == "method" else entry.inplace_variant
        is_possible = function is not None and isinstance(call.args[0], torch.Tensor)
        return [call._replace(function=function)] if is_possible else []
    if variant == "alias":
        forms = [(a.op, a.method_variant, a.inplace_variant) for a in entry.aliases]
        return [call._replace(function=f) for f in itertools.chain(*forms) if f is not None]
    if variant == "out":
        results = observe(invoke, call).results if entry.supports_out else []
        if len(results) != 1 or not is_dense(results[0]):
            return []
        return [call._replace(kwargs=call.kwargs | {"out": gapped(torch.zeros_like(results[0]))})]
    return [call]


def spread(items, most):
    """At most that many, evenly spaced."""
    if most is None or len(items) <= most:
        return items
    return [items[(2 * i + 1) * len(items) // (2 * most)] for i in range(most)]


def calls_of(entry, dtypes, variants, most):
    def call_of(sample):
        return Call(entry.op, (sample.input, *sample.args), dict(sample.kwargs))

    if "error" in variants and entry.error_inputs_func is not None:
        torch.manual_seed(0)
        for error in entry.error_inputs_func(entry, "cpu"):
            yield "error", None, call_of(error.sample_input)
    for name in dtypes:
        if (dtype := getattr(torch, name)) not in entry.supported_dtypes("cpu"):
            continue
        torch.default_generator.manual_seed(0)
        samples = [call_of(s) for s in entry.sample_inputs_func(entry, "cpu", dtype, False)]
        for variant in [variant for variant in variants if variant != "error"]:
            for call in samples if variant == "function" else spread(samples, most):
                yield from ((variant, name, made) for made in varied(entry, call, variant))


def sweep(name, dtypes=DTYPES, variants=USUAL_VARIANTS, most=None, announce=lambda label: None):
    """`most` limits the samples that are varied. The plain function always gets them all."""
    entry, tally = OPERATORS[name], Tally()
    is_ufunc = isinstance(entry, database.UnaryUfuncInfo | database.BinaryUfuncInfo)
    usual = Manner(
        is_pointwise=is_ufunc and name not in CANCELLING,
        has_values=not entry.has_nondeterministic_output,
    )
    with warnings.catch_warnings(action="ignore"):
        calls = list(calls_of(entry, dtypes, variants, most))
    for variant, dtype, call in calls:
        announce(f"{variant} {dtype}, call {tally.calls}")
        want = observe(invoke, call)
        got, reason = observe_compiled(call, dynamic=variant == "dynamic")
        tally.calls += 1
        tally.dtypes.add(dtype)
        tally.ran_kernels |= variant == "function" and dy2st.stats().runs > 0
        if reason and (want.error is None or variant == "function"):
            tally.reasons[variant, dtype].add(reason)
        # A call that raises may have resized `out`, and left it unwritten.
        manner = usual._replace(has_values=False) if want.error and "out" in call.kwargs else usual
        found = difference(call, got, want, manner)
        # torch gives some warnings once, and some of its results vary from call to call.
        if found and not difference(call, observe(invoke, call), want, manner):
            tally.differences.append(f"{variant} {call}: {found}")
    return tally
