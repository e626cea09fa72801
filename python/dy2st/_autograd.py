"""The nodes that compiled code adds to torch's graph. src/frameworks/torch/autograd/ imports it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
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
_STALE = (
    "An input of compiled code has been modified by an inplace operation, and a second "
    "derivative needs its old value. Pass a clone of it instead."
)
_NO_SINGLE_OPERATOR = (
    "This module ran as compiled code, so register_backward_hook has no grad_input for it. "
    "Use register_full_backward_hook."
)


@dataclass
class _Shortcut:
    """A pass's results, from the values that were saved for them."""

    run: Callable[[Sequence[Tensor]], list[Tensor]]
    is_stale: bool  # What the pass itself is given has changed since.


@dataclass
class Pass:
    """A compiled function of tensors, and of the sizes that its forward pass had."""

    run: Callable[[Numbers, list[Any]], list[Tensor] | None]
    differentiate: Callable[[Numbers], tuple["Pass", Numbers]]
    derivatives: dict[Numbers, tuple["Pass", Numbers]] = field(default_factory=dict)

    @skip
    def derivative(self, results: Numbers) -> tuple["Pass", Numbers]:
        """A pass that also takes gradients for those results, and the linked tensors it serves."""
        if results not in self.derivatives:
            self.derivatives[results] = self.differentiate(results)
        return self.derivatives[results]

    @skip
    def __call__(
        self,
        numbers: Numbers,
        given: list[Any],
        linked: list[Any],
        gradients: Sequence[Tensor],
        shortcut: _Shortcut | None = None,
    ) -> Any:
        rows = _unbatched(gradients)
        if rows is not None:
            results = [self(numbers, given, linked, row, shortcut) for row in rows[0]]
            return [rows[1](torch.stack(column)) for column in zip(*results, strict=True)]
        if torch.is_grad_enabled():
            state = self, numbers, given, len(linked), shortcut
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
        add_batch: Callable[[Tensor, int, int], Tensor] = torch._add_batch_dim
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
    def forward(ctx: Any, state: tuple[Any, ...], *linked: Tensor) -> Any:
        ctx.run, ctx.numbers, given, first_gradient, shortcut = state
        gradients = linked[first_gradient:]
        ctx.count = len(given) + len(gradients)
        ctx.save_for_backward(*given, *gradients, *linked)
        # Zeros for a result that nobody has used would make NaN of its infinite slopes.
        ctx.set_materialize_grads(False)
        ctx.is_stale = shortcut is not None and shortcut.is_stale
        if shortcut is not None:
            return tuple(shortcut.run(gradients))
        return tuple(ctx.run(ctx.numbers, given, [], gradients))

    @staticmethod
    @skip
    def backward(ctx: Any, *gradients: Any) -> Any:
        if ctx.is_stale:
            raise RuntimeError(_STALE)
        saved = [*ctx.saved_tensors]
        given, linked = saved[: ctx.count], saved[ctx.count :]
        present = {i: one for i, one in enumerate(gradients) if one is not None}
        found = {}
        if present:
            run, served = ctx.run.derivative(tuple(present))
            results = run(ctx.numbers, given, [linked[i] for i in served], [*present.values()])
            found = dict(zip(served, results, strict=True))
        return None, *map(found.get, range(len(linked)))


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
    is_released: bool  # Compiled code has gone backwards through it.

    @skip
    def attach(self, result: Tensor, operands: tuple[Any, ...], numbers: Numbers) -> None:
        inputs, checked, ours = self.counts
        saves = numbers[-1]  # Whether eager would have.
        if saves and self.is_released:
            return attach_spent(result, operands[:inputs], ())
        tensors = operands[inputs:]
        # To hold the tensor itself would make a cycle, if the result were then added into it.
        others = [
            (one if one.is_leaf and one.requires_grad else _alias(one), one._version)
            for one in tensors[ours:]
        ]
        state = self, numbers[:-1], saves, tensors[checked:ours], others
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
        piece, numbers, saves, ours, others = ctx.state
        tensors = ctx.saved_tensors + ours if piece.counts[1] else ours
        if saves and not _keeps_graph():
            ctx.state = _SPENT
        if gradients[0] is None:
            return (None,) * (1 + piece.counts[0])
        given = [tensors[i] for i in piece.for_first]
        if not torch.is_grad_enabled():
            results = piece.first.run(numbers, [*given, *gradients])
            if results is None:
                results = piece.first(numbers, given, [], gradients)
            return None, *results
        is_stale = any(
            one._version != version and i in piece.for_again
            for i, (one, version) in enumerate(others, len(tensors))
        )
        shortcut = _Shortcut(functools.partial(piece.first, numbers, given, []), is_stale)
        tensors += tuple(one for one, _ in others)
        given, linked = [tensors[i] for i in piece.for_again], [tensors[i] for i in piece.linked]
        return None, *piece.again(numbers, given, linked, gradients, shortcut)


class _Withheld:
    """The `grad_input` of a node that stands for many operators."""

    def __getitem__(self, position: Any) -> Any:
        raise RuntimeError(_NO_SINGLE_OPERATOR)


@skip
def _register_hook(node: Any, hook: Callable[..., Any]) -> Any:
    """A module's old kind of hook expects the node of its last operator."""

    @skip
    def for_module(_: Any, gradients: Any) -> None:
        if hook(_Withheld(), gradients) is not None:
            raise RuntimeError(_NO_SINGLE_OPERATOR)

    is_for_module = isinstance(hook, torch.nn.modules.module._WrappedHook)
    return vars(torch._C._FunctionBase)["register_hook"](
        node, for_module if is_for_module else hook
    )


# These two leave out what torch wraps around a Function for the sake of its transforms.
_attach = vars(torch._C._FunctionBase)["apply"].__get__(None, Compiled)
Compiled._backward_cls.apply = Compiled.backward  # type: ignore[attr-defined]
Compiled._backward_cls.register_hook = _register_hook  # type: ignore[attr-defined]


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
