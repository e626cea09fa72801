"""The nodes that compiled code adds to torch's graph. src/frameworks/torch/autograd/ imports it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import torch
from torch import Tensor
from torch._C import _functorch

from dy2st._compile import skip

Numbers = tuple[int, ...]
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph
_SPENT = (
    "Trying to backward through the graph a second time, after its saved values have been freed. "
    "Specify retain_graph=True in the first call to backward() or grad()."
)
_SPOILT = "A tensor that this gradient needs has been modified by an inplace operation."


@dataclass
class Pass:
    """A compiled function of tensors, and of the sizes that its forward pass had."""

    run: Callable[[Numbers, list[Any]], list[Tensor] | None]
    differentiate: Callable[[], "Pass"]

    @functools.cached_property
    @skip
    def derivative(self) -> "Pass":
        """It also takes a gradient for each result, and gives one for each linked tensor."""
        return self.differentiate()

    @skip
    def __call__(
        self, numbers: Numbers, given: list[Any], linked: list[Any], gradients: Sequence[Tensor]
    ) -> Any:
        rows = _unbatched(gradients)
        if rows is not None:
            results = [self(numbers, given, linked, row) for row in rows[0]]
            return [rows[1](torch.stack(column)) for column in zip(*results, strict=True)]
        if torch.is_grad_enabled():
            state = self, numbers, given, len(linked)
            return cast(Any, _Differentiable).apply(state, *linked, *gradients)
        tensors = [*given, *gradients]
        return self.run(numbers, tensors) or self.run(numbers, [*map(_ordinary, tensors)]) or []


@skip
def _unbatched(
    gradients: Sequence[Tensor],
) -> tuple[list[list[Tensor]], Callable[[Tensor], Tensor]] | None:
    """Under vmap, the gradients for each member of the batch, and a way to batch a result again."""
    if any(map(_functorch.is_legacy_batchedtensor, gradients)):
        level = torch._C._vmapmode_increment_nesting() - 1
        torch._C._vmapmode_decrement_nesting()
        batches = [torch._remove_batch_dim(one, level, 1, 0) for one in gradients]
        add_batch = torch._add_batch_dim
    elif any(map(_functorch.is_batchedtensor, gradients)):
        level = max(map(_functorch.maybe_get_level, gradients))
        batches = [_functorch._remove_batch_dim(one, level, 1, 0) for one in gradients]
        add_batch = _functorch._add_batch_dim
    else:
        return None
    rows = [[one[row % len(one)] for one in batches] for row in range(max(map(len, batches)))]
    return rows, lambda result: add_batch(result, 0, level)


@skip
def _ordinary(tensor: Tensor | None) -> Tensor | None:
    """A dense copy of a gradient that is sparse, lazy or of a subclass."""
    if tensor is None:
        return None
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor.to_dense())


class _Differentiable(torch.autograd.Function):
    """A pass, as a function of its linked tensors."""

    @staticmethod
    @skip
    def forward(ctx: Any, state: tuple[Pass, Numbers, list[Any], int], *linked: Tensor) -> Any:
        ctx.run, ctx.numbers, given, first_gradient = state
        gradients = linked[first_gradient:]
        ctx.count = len(given) + len(gradients)
        ctx.save_for_backward(*given, *gradients, *linked)
        return tuple(ctx.run(ctx.numbers, given, [], gradients))

    @staticmethod
    @skip
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        saved = [*ctx.saved_tensors]
        given, linked = saved[: ctx.count], saved[ctx.count :]
        return None, *ctx.run.derivative(ctx.numbers, given, linked, gradients)


class _Alias(torch.autograd.Function):
    """Keeps a tensor's present place in the graph, whatever is written to it later."""

    @staticmethod
    @skip
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    @skip
    def backward(ctx: Any, *gradients: Any) -> Any:
        return gradients


@dataclass
class Piece:
    """The backward pass from one result of compiled code to the nearest tensors behind it.

    Its tensors are of three sorts. Eager saves the first too, so torch checks that they stay as
    they are. The second are ours alone. The third serve only for a second derivative.
    """

    first: Pass
    for_first: Numbers  # Positions among the tensors, as are the next two.
    again: Pass  # The same, from values that can be differentiated.
    for_again: Numbers
    linked: Numbers
    counts: Numbers  # Of its inputs, and of its tensors up to the second and the third sort.
    frees: bool

    @skip
    def attach(self, result: Tensor, operands: tuple[Any, ...], numbers: Numbers) -> None:
        inputs, checked, ours = self.counts
        tensors = operands[inputs:]
        # To hold the tensor itself would make a cycle, if the result were then added into it.
        others = [
            (one if one.is_leaf and one.requires_grad else _alias(one), one._version)
            for one in tensors[ours:]
        ]
        state = self, numbers, tensors[checked:ours], others
        _attach((result, tensors[:checked], state), *operands[:inputs])


@skip
def _alias(tensor: Tensor) -> Any:
    return cast(Any, _Alias).apply(tensor) if tensor.requires_grad else tensor.detach()


class Compiled(torch.autograd.Function):
    """Its result has been computed already."""

    @staticmethod
    @skip
    def forward(ctx: Any, given: tuple[Tensor, tuple[Tensor, ...], Any], *inputs: Tensor) -> Tensor:
        result, ctx.to_save, ctx.state = given
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    @skip
    def backward(ctx: Any, *gradients: Any) -> Any:
        if isinstance(ctx.state, str):
            raise RuntimeError(ctx.state)
        piece, numbers, ours, others = ctx.state
        tensors = ctx.saved_tensors + ours if piece.counts[1] else ours
        if piece.frees and not _keeps_graph():
            ctx.state = _SPENT
        if gradients[0] is None:
            return (None,) * (1 + piece.counts[0])
        if not torch.is_grad_enabled():
            given = [tensors[i] for i in piece.for_first]
            results = piece.first.run(numbers, [*given, *gradients])
            if results is None:
                results = piece.first(numbers, given, [], gradients)
            return None, *results
        if any(one._version != version for one, version in others):
            raise RuntimeError(
                "An input of compiled code has been modified by an inplace operation, and "
                "create_graph=True needs its old value. Pass a clone of it instead."
            )
        tensors += tuple(one for one, _ in others)
        given, linked = [tensors[i] for i in piece.for_again], [tensors[i] for i in piece.linked]
        return None, *piece.again(numbers, given, linked, gradients)


# These two leave out what torch wraps around a Function for the sake of its transforms.
_attach = vars(torch._C._FunctionBase)["apply"].__get__(None, Compiled)
Compiled._backward_cls.apply = Compiled.backward  # type: ignore[attr-defined]


@skip
def attach_spent(result: Tensor, inputs: tuple[Any, ...], numbers: Numbers) -> None:
    """For a result through which compiled code has gone backwards itself."""
    _attach((result, (), _SPENT), *inputs)


@skip
def attach_spoilt(result: Tensor, inputs: tuple[Any, ...], numbers: Numbers) -> None:
    _attach((result, (), _SPOILT), *inputs)


@skip
def make_leaf(result: Tensor, operands: tuple[Any, ...], numbers: Numbers) -> None:
    result.requires_grad_()


def gradients_of_leaves(*arguments: Any) -> tuple[tuple[Tensor, Tensor], ...]:
    """The recorder knows this one, so it never runs."""
    raise NotImplementedError


def backward(
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    inputs: Any = None,
    disallow_implicit_grad_accumulation: bool = False,
) -> None:
    """What the recorder traces in place of torch.autograd.backward."""
    is_covered = not disallow_implicit_grad_accumulation
    outputs = tensors if is_covered else None
    for leaf, new in gradients_of_leaves(outputs, grad_tensors, retain_graph, create_graph, inputs):
        if (old := leaf.grad) is None:
            leaf.grad = new
        else:
            old.detach().add_(new)


# Where a backward pass has not joined a segment, each of its steps would be a break.
skip(torch.autograd.backward)
skip(torch.autograd.grad)
skip(torch.autograd.graph._engine_run_backward)
