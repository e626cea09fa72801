"""The calls that one entry of the database gives, and what became of them."""

import collections
import dataclasses
import itertools
import warnings

import torch
from torch.testing._internal import common_methods_invocations as database
from torch.testing._internal.common_utils import noncontiguous_like

import dy2st

from . import gradients
from .comparison import (
    Call,
    Manner,
    difference,
    eagerly,
    forward,
    invoke,
    is_dense,
    observe,
    observe_compiled,
)

DTYPES = ("float32", "float64", "int64", "bool", "bfloat16")
USUAL_VARIANTS = ("function", "noncontiguous", "method", "inplace", "out", "alias", "error")
VARIANTS = (*USUAL_VARIANTS, "transposed", "dynamic", "special")
GRADIENT_DTYPES = ("float32", "float64", "bfloat16")
# The ways to differentiate each of these variants of a sample.
GRADIENT_VARIANTS = {
    "function": (gradients.outside,),
    "inside": (gradients.inside,),
    "noncontiguous": (gradients.outside,),
    "transposed": (gradients.inside,),
    "dynamic": (gradients.outside,),
    "special": (gradients.outside,),
    "ties": (gradients.outside,),
    "inplace": (gradients.outside, gradients.saved),
    "alias": (gradients.outside, gradients.saved),
    "partial": (gradients.outside, gradients.saved),
    "saved": (gradients.saved,),
    "second": (gradients.second,),
    "gradcheck": (gradients.gradcheck,),
}
SPECIAL = (float("nan"), float("inf"), -float("inf"), 0.0, -0.0, 1.0, -1.0)

# Eager's own result is a difference of terms near 1, so near a zero its error is absolute.
CANCELLING = ("digamma",)
# Eager saves an operand of these or a copy of it, as its steps happen to need. Compiled code keeps
# a copy, so its backward may succeed where eager's raises, but never the other way round.
# Nor is it told of batch norm's running statistics in training, which backward does not read.
SAVING_COPIES = """
    einsum tensordot inner kron linalg.multi_dot linalg.vander nextafter take_along_dim
    nn.functional.bilinear nn.functional.poisson_nll_loss nn.functional.kl_div
    native_batch_norm nn.functional.batch_norm
""".split()
# Which zeros an infinity is multiplied by depends on how a library pads and blocks these products.
BLOCKED_PRODUCTS = ("nn.functional.conv", "nn.functional.scaled_dot_product_attention")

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


def with_ties(x):
    """A few small integers, which tie and lie on kinks."""
    return (x / 4).round() + 0 if is_dense(x) and x.is_floating_point() else x


def on_a_copy(function):
    """For one that writes to its first argument, which may not be a leaf."""
    return lambda x, *args, **kwargs: function(x.clone(), *args, **kwargs)


def varied(entry, call, variant):
    """The calls that a variant makes of one sample."""
    changes = {
        "noncontiguous": gapped,
        "transposed": transposed,
        "special": with_special_values,
        "ties": with_ties,
    }
    if variant == "partial":
        # Each float alone requires grad, even one that does not in the sample.
        floats = [x for x in call.tensors() if x.is_floating_point()]
        return [
            call.mapped(lambda x, y=y: x.detach().requires_grad_(x is y) if is_dense(x) else x)
            for y in (floats[:5] if len(floats) > 1 else [])
        ]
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


def calls_of(entry, dtypes, variants, most, differentiates):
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
        samples = entry.sample_inputs_func(entry, "cpu", dtype, differentiates)
        samples = [call_of(sample) for sample in samples]
        for variant in [variant for variant in variants if variant != "error"]:
            if variant == "gradcheck" and dtype != torch.float64:
                continue
            for call in samples if variant == "function" else spread(samples, most):
                yield from ((variant, name, made) for made in varied(entry, call, variant))


def trusts_its_grid(name, call):
    """Whether eager's own backward pass may crash the process at a point that is not finite."""
    if name == "grid_sampler_2d":
        return call.args[2] == 0 and call.args[3] != 0
    return (
        name == "nn.functional.grid_sample"
        and call.args[0].dim() == 4
        and call.kwargs["mode"] == "bilinear"
        and call.kwargs["padding_mode"] != "zeros"
    )


def differentiated(name, calls):
    """Each call that has something to differentiate, with each of its variant's ways."""
    for variant, dtype, call in calls:
        if not any(x.requires_grad and x.numel() > 0 for x in call.tensors()):
            continue
        if variant == "special" and name.startswith(BLOCKED_PRODUCTS):
            continue
        if variant == "special" and trusts_its_grid(name, call):
            image, grid, *rest = call.args
            call = call._replace(args=(image, grid.nan_to_num(0, 1, -1), *rest))
        if variant == "inplace" or getattr(call.function, "__name__", "").endswith("_"):
            call = call._replace(function=on_a_copy(call.function))
        yield from ((variant, dtype, call, way) for way in GRADIENT_VARIANTS[variant])


def sweep(name, dtypes, variants, most=None, differentiates=False, announce=lambda label: None):
    """`most` limits the samples that are varied. The plain function always gets them all."""
    entry, tally = OPERATORS[name], Tally()
    if differentiates and not entry.supports_autograd:
        return tally
    is_ufunc = isinstance(entry, database.UnaryUfuncInfo | database.BinaryUfuncInfo)
    usual = Manner(
        # Many derivatives are differences of terms near 1, as that of tanh is.
        is_pointwise=is_ufunc and name not in CANCELLING and not differentiates,
        has_values=not entry.has_nondeterministic_output,
        # That of a gradient which is a sum depends on how many zeros eager happens to add.
        has_signed_zeros=not differentiates or is_ufunc,
    )
    with warnings.catch_warnings(action="ignore"):
        calls = list(calls_of(entry, dtypes, variants, most, differentiates))
    calls = differentiated(name, calls) if differentiates else [(*call, forward) for call in calls]
    for variant, dtype, call, way in calls:
        announce(f"{variant} {dtype}, call {tally.calls}")
        want = observe(eagerly(way), call)
        if want.error and way in (gradients.second, gradients.gradcheck):
            continue  # Eager has no such derivative, or it is at a kink.
        got, reason = observe_compiled(call, variant == "dynamic", way)
        tally.calls += 1
        tally.dtypes.add(dtype)
        tally.ran_kernels |= variant == "function" and dy2st.stats().runs > 0
        is_empty = any(is_dense(x) and x.numel() == 0 for x in want.arguments + want.results)
        if (
            reason
            and (want.error is None or variant == "function")
            and not (differentiates and is_empty)
        ):
            tally.reasons[variant, dtype].add(reason)
        # A call that raises may have resized `out`, and left it unwritten.
        manner = usual._replace(has_values=False) if want.error and "out" in call.kwargs else usual
        manner = manner._replace(way=way)
        if way is gradients.second:
            manner = manner._replace(has_signed_zeros=False)
        found = difference(call, got, want, manner)
        if way is gradients.saved and name in SAVING_COPIES and gradients.raises_less(got, want):
            continue
        # torch gives some warnings once, and some of its results vary from call to call.
        if found and not difference(call, observe(eagerly(way), call), want, manner):
            tally.differences.append(f"{variant} {call}: {found}")
    return tally
