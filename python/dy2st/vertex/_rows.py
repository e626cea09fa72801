"""What translated code calls to do to each row of a tensor what the program does to one value.

A tensor that is given here has a row for each node or edge, unless it is wrapped in Shared. The
common operations become one call on all the rows, which compiles. Any other goes through
torch.vmap, which gives the same meaning but runs eagerly.
"""

import builtins
import operator
from collections.abc import Callable, Iterable
from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dy2st._compile import skip
from dy2st.vertex._checks import check_shared
from dy2st.vertex._ends import by_row
from dy2st.vertex._source import TranslationError

ELEMENTWISE = frozenset(
    """
    abs neg sign sqrt rsqrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan asin
    acos atan sinh cosh tanh erf erfc floor ceil round trunc sigmoid logit logsigmoid relu relu6
    leaky_relu elu selu celu gelu silu mish softplus softsign hardtanh hardsigmoid hardswish dropout
    nan_to_num isnan isinf isfinite logical_not logical_and logical_or logical_xor add sub mul div
    pow remainder fmod atan2 hypot logaddexp maximum minimum clamp clip clamp_min clamp_max lerp
    addcmul addcdiv eq ne lt le gt ge masked_fill float double half bfloat16 int long bool
    detach clone contiguous zeros_like ones_like full_like rand_like randn_like
    """.split()
)

# For those that take axes: the position, the name and the default of each. _ALL is every axis.
_ALL = "all"
_AXES: dict[str, tuple[tuple[int, str, Any], ...]] = {
    name: axes
    for names, axes in (
        ("sum mean prod amax amin max min argmax argmin any all std var", ((1, "dim", _ALL),)),
        ("norm vector_norm", ((2, "dim", _ALL),)),
        ("softmax log_softmax logsumexp cumsum cumprod squeeze unsqueeze", ((1, "dim", None),)),
        ("narrow select unflatten", ((1, "dim", None),)),
        ("cat concat stack unbind", ((1, "dim", 0),)),
        ("chunk split", ((2, "dim", 0),)),
        ("normalize cosine_similarity", ((2, "dim", 1),)),
        ("flatten", ((1, "start_dim", 0), (2, "end_dim", -1))),
        ("transpose", ((1, "dim0", None), (2, "dim1", None))),
    )
    for name in names.split()
}
_ON_LAST_AXES = ("linear", "layer_norm", "rms_norm")
_ALONG_AN_AXIS = (nn.Softmax, nn.LogSoftmax, nn.Softmin, nn.GLU, nn.CosineSimilarity)
_ALONG_A_SEQUENCE = (nn.RNNBase, nn.MultiheadAttention)

# By id, since the compiler takes no C function as a key. Each entry keeps its function alive.
_FUNCTIONS = {
    id(function): (name, function)
    for name in (*ELEMENTWISE, *_AXES, *_ON_LAST_AXES, "where", "reshape", "matmul", "dot")
    for module in (torch, F, {"abs": builtins, "vector_norm": torch.linalg}.get(name))
    if isinstance(function := getattr(module, name, None), BuiltinFunctionType | FunctionType)
}


class Shared:
    """A value that is the same for all rows."""

    def __init__(self, value: Any) -> None:
        self.value = value


def all_shared(values: Iterable[Any]) -> list[Shared]:
    return [Shared(value) for value in values]


def name_of(function: object) -> str:
    """Of a function that is known here, or else empty."""
    is_function = isinstance(function, (BuiltinFunctionType, FunctionType))
    return _FUNCTIONS.get(id(function), ("",))[0] if is_function else ""


def _plain(x: Any) -> Any:
    return x.value if isinstance(x, Shared) else x


def _rank(x: Any) -> int:
    if isinstance(x, Shared):
        return x.value.dim() if isinstance(x.value, Tensor) else 0
    return x.dim() - 1 if isinstance(x, Tensor) else 0


def _aligned(operands: Iterable[Any]) -> list[Any]:
    """The operands, so that they broadcast row by row."""
    given = list(operands)
    ranged = [x for x in given if isinstance(x, Tensor)]
    rank, own_rank = max([_rank(x) for x in given]), max([0] + [_rank(x) for x in ranged])
    result = []
    for x in given:
        if isinstance(x, Tensor):
            for _ in range(rank - _rank(x)):
                x = x.unsqueeze(1)
        elif ranged and _rank(x) > own_rank:
            check_shared(x.value, ranged[0].shape[0])
        result.append(_plain(x))
    return result


def _by_row(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: function(*_aligned((a, b)))


add, sub, mul = map(_by_row, (operator.add, operator.sub, operator.mul))
div, floordiv, mod = map(_by_row, (operator.truediv, operator.floordiv, operator.mod))
power, lshift, rshift = map(_by_row, (operator.pow, operator.lshift, operator.rshift))
and_, or_, xor = map(_by_row, (operator.and_, operator.or_, operator.xor))
eq, ne, lt = map(_by_row, (operator.eq, operator.ne, operator.lt))
le, gt, ge = map(_by_row, (operator.le, operator.gt, operator.ge))


def dot(a: Any, b: Any) -> Any:
    return method("sum", mul(a, b), -1, keepdim=True)


def matmul(a: Any, b: Any) -> Any:
    ranks = _rank(a), _rank(b)
    if isinstance(b, Shared) and ranks[0] > 0 and ranks[1] in (1, 2):
        return a @ b.value
    if isinstance(a, Shared) and ranks in ((1, 1), (2, 1)):
        return b @ a.value.t()
    if ranks == (1, 1) and a.shape == b.shape and a.dtype == b.dtype:
        return (a * b).sum(-1, dtype=a.dtype)
    if isinstance(a, Tensor) and isinstance(b, Tensor) and ranks in ((1, 2), (2, 1), (2, 2)):
        product = (a.unsqueeze(1) if ranks[0] == 1 else a) @ (
            b.unsqueeze(2) if ranks[1] == 1 else b
        )
        return product if ranks == (2, 2) else product.squeeze(ranks[0])
    return _mapped(operator.matmul, (a, b), {})


def truth(x: Tensor) -> Tensor:
    """A bool for each row."""
    for _ in range(_rank(x)):
        if x.shape[1] != 1:
            raise ValueError(
                f"a test must have one element, but this has shape {list(x.shape[1:])}"
            )
        x = x.squeeze(1)
    return x.bool()


def choose(test: Tensor, a: Any, b: Any) -> Tensor:
    test, a, b = _aligned((test, a, b))
    return torch.where(test, a, b)


def both(a: Tensor, b: Tensor) -> Tensor:
    return choose(truth(a), b, a)


def either(a: Tensor, b: Tensor) -> Tensor:
    return choose(truth(a), a, b)


def only(keep: Tensor, x: Any) -> Any:
    """Ones in the other rows, which then give no error and no NaN, and pass no gradient back."""
    if not isinstance(x, Tensor) or x.dtype == torch.bool:
        return x
    return torch.where(by_row(keep, x), x, 1)


def all_only(*operands: Any, keep: Tensor) -> list[Any]:
    return [only(keep, x) for x in operands]


def unpack(x: Any) -> Any:
    return x.unbind(1) if isinstance(x, Tensor) else x


def attribute(x: Any, name: str) -> Any:
    if not isinstance(x, Tensor) or name in ("dtype", "device", "data", "real", "imag"):
        return getattr(x, name)
    if name in ("shape", "ndim"):
        return x.shape[1:] if name == "shape" else _rank(x)
    if name in ("T", "mT") and _rank(x) == 2:
        return x.mT
    return _mapped(operator.attrgetter(name), (x,), {})


class Each:
    """For subscripts."""

    def __init__(self, x: Any) -> None:
        self.x = x

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, Shared) and isinstance(index.value, tuple):
            index = tuple(all_shared(index.value))
        x, items = self.x, index if isinstance(index, tuple) else (index,)
        if isinstance(x, list | tuple):
            return x[_plain(index)]
        if isinstance(x, Shared) and isinstance(index, Tensor) and index.dtype == torch.int64:
            return x.value[index]
        plain = [_plain(item) for item in items]
        is_basic = all([i is None or i is ... or type(i) in (int, slice) for i in plain])
        taken = len([i for i in plain if i is not None and i is not ...])
        if isinstance(x, Tensor) and is_basic and taken <= _rank(x):
            return x[(slice(None), *plain)]
        return _mapped(lambda x, *items: x[items], (x, *items), {})


@skip
def _mapped(function: Callable[..., Any], args: Iterable[Any], kwargs: dict[str, Any]) -> Any:
    def filled(x: Any, fill: Callable[[Tensor], Any]) -> Any:
        if type(x) in (list, tuple):
            return type(x)(filled(item, fill) for item in x)
        return fill(x) if isinstance(x, Tensor) else _plain(x)

    def on_one(*rows: Tensor) -> Any:
        remaining = iter(rows)
        positional, named = filled(operands, lambda _: next(remaining))
        return function(*positional, **dict(zip(kwargs, named, strict=True)))

    operands = [list(args), list(kwargs.values())]
    tensors: list[Tensor] = []
    filled(operands, tensors.append)
    if len(tensors[0]) > 0:
        return torch.vmap(on_one, randomness="different")(*tensors)
    # Many operators cannot be mapped over no rows.
    padded = [torch.cat([x, x.new_zeros((1, *x.shape[1:]))]) for x in tensors]
    return filled(torch.vmap(on_one, randomness="different")(*padded), lambda x: x[:0])


def _with_axes(
    name: str, args: list[Any], kwargs: dict[str, Any], is_on_lists: bool
) -> tuple[list[Any], dict[str, Any]] | None:
    """The arguments that do the same to all rows, if that is plain."""
    first = args[0][0] if isinstance(args[0], list | tuple) and args[0] else args[0]
    others = [x for x in (*args[1:], *kwargs.values()) if isinstance(_plain(x), Tensor)]
    if name == "cosine_similarity":
        others = [x for x in others if not isinstance(x, Tensor) or x.shape != first.shape]
    if not isinstance(first, Tensor) or others or "axis" in kwargs:
        return None
    rank = _rank(first) + (name in ("unsqueeze", "stack"))
    args, kwargs = [_plain(x) for x in args], {key: _plain(x) for key, x in kwargs.items()}
    for position, keyword, default in _AXES[name]:
        given = args[position] if position < len(args) else kwargs.get(keyword, default)
        if given is _ALL and rank > 0 and not kwargs.get("keepdim") and not is_on_lists:
            args[0], given, rank = first.flatten(1), -1, 1
        axes = given if type(given) in (list, tuple) and given else [given]
        end = 0 if is_on_lists else rank
        if not all([type(axis) is int and -rank <= axis < end for axis in axes]):
            return None
        moved = tuple([axis % rank + 1 for axis in axes])
        if position < len(args):
            args[position] = moved if axes is given else moved[0]
        else:
            kwargs[keyword] = moved if axes is given else moved[0]
    return args, kwargs


def _mixes_rows(module: nn.Module, rank: int) -> bool:
    """Whether it is one of torch's own, and would work along what is meant to be its batch."""
    if not type(module).__module__.startswith("torch.nn."):
        return False
    for part in module.modules():
        if isinstance(part, _ALONG_AN_AXIS) and part.dim in (0, -rank - 1):
            return True
        if isinstance(part, _ALONG_A_SEQUENCE) and not (part.batch_first and rank > 1):
            return True
    return False


def _lifted(
    name: str, function: Any, args: list[Any], kwargs: dict[str, Any], is_on_lists: bool
) -> Any:
    count = len(args) + len(kwargs)
    if name in ("max", "min") and count == 1 and args and _rank(args[0]) > 0 and not is_on_lists:
        return method(f"a{name}", args[0])
    compares = name in ("max", "min") and len(args) == 2 and isinstance(_plain(args[1]), Tensor)
    if compares or name in ELEMENTWISE or (name == "where" and count == 3):
        operands = _aligned((*args, *kwargs.values()))
        return function(*operands[: len(args)], **dict(zip(kwargs, operands[len(args) :])))  # noqa: B905
    if name in _AXES and args and (moved := _with_axes(name, args, kwargs, is_on_lists)):
        return function(*moved[0], **moved[1])
    if name == "matmul" and len(args) == count == 2:
        return matmul(*args)
    is_first_alone = not any([isinstance(x, Tensor) for x in (*args[1:], *kwargs.values())])
    is_batch = name in _ON_LAST_AXES and is_first_alone and _rank(args[0]) > 0
    if isinstance(function, nn.Module):
        is_batch = not _mixes_rows(function, max([_rank(x) for x in args], default=1))
    if is_batch or name in ("to", "type_as"):
        return function(*[_plain(x) for x in args], **{k: _plain(x) for k, x in kwargs.items()})
    if is_on_lists:
        raise TranslationError(
            f"{name or getattr(function, '__name__', function)} of a list over edges could mix its "
            "items. Apply it to each, in a comprehension, or give it a negative dim"
        )
    if name == "dot" and len(args) == count == 2 and _rank(args[0]) == _rank(args[1]) == 1:
        return matmul(*args)
    if name in ("view", "reshape") and is_first_alone and len(args) == count > 1:
        shape = [_plain(x) for x in args[1:]]
        shape = list(shape[0]) if isinstance(shape[0], list | tuple) else shape
        if shape and all([isinstance(size, int) for size in shape]):
            return args[0].unsqueeze(1).flatten(1).unflatten(1, shape)
    return _mapped(function, args, kwargs)


def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A module is given all the rows at once, as a batch."""
    return _lifted(name_of(function), function, list(args), kwargs, False)


def call_on_lists(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return _lifted(name_of(function), function, list(args), kwargs, True)


def method(name: str, /, *args: Any, **kwargs: Any) -> Any:
    if name in ("size", "dim", "numel"):
        row = args[0].new_empty(()).expand(args[0].shape[1:])
        return getattr(row, name)(*[_plain(x) for x in args[1:]], **kwargs)
    return _lifted(name, getattr(Tensor, name), list(args), kwargs, False)


def method_on_lists(name: str, /, *args: Any, **kwargs: Any) -> Any:
    return _lifted(name, getattr(Tensor, name), list(args), kwargs, True)
