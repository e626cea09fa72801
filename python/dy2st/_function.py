"""What the recorder traces in place of torch.autograd.Function.apply. None of it ever runs."""

from types import BuiltinFunctionType, FunctionType
from typing import Any

import torch
from torch import Tensor

_PLAIN = (
    Tensor,
    int,
    float,
    str,
    slice,
    torch.dtype,
    torch.device,
    FunctionType,
    BuiltinFunctionType,
)


# src/frameworks/torch/autograd/functions.cpp records these three.
def count_tensors() -> int:
    raise NotImplementedError


def open_rule(result: Any, first_new: int, is_tracked: bool, saved: Any) -> Any:
    raise NotImplementedError


def close_rule(result: Tensor, inputs: Any, gradients: Any, saved: Any) -> None:
    raise NotImplementedError


def call_ahead(context: "Context", backward: Any, gradient: Tensor) -> Any:
    return backward(context, gradient)


def leave_to_eager() -> None:
    """The recorder refuses this call, and with it the whole of `apply`."""
    torch._C._autograd._get_sequence_nr()


class Context:
    """The part of a Function's `ctx` that can be traced."""

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        # The recorder cannot build one of these, so the program never gets hold of a Context.
        self._unbuildable = map(id, ())

    def save_for_backward(self, *tensors: Any) -> None:
        if not all(one is None or isinstance(one, Tensor) for one in tensors):
            leave_to_eager()
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        pass

    def set_materialize_grads(self, value: bool) -> None:
        """With a single result, a gradient that reaches it is always there."""

    def __getattr__(self, name: str) -> Any:
        leave_to_eager()


def apply(cls: Any, *args: Any) -> Any:
    needs = tuple([isinstance(one, Tensor) and one.requires_grad for one in args])
    context, first_new = Context(needs), count_tensors()
    has_setup = cls.setup_context is not torch.autograd.Function.setup_context
    if (has_setup and cls.forward.__code__.co_argcount != len(args)) or _is_unusual(cls):
        leave_to_eager()
    with torch.no_grad():
        result = cls.forward(*args) if has_setup else cls.forward(context, *args)
        if has_setup:
            cls.setup_context(context, args, result)
    is_tracked = torch.is_grad_enabled() and any(needs)
    gradient = open_rule(result, first_new, is_tracked, context.saved_tensors)
    if gradient is None:
        return result
    if not all(_is_plain(one) for name, one in vars(context).items() if name != "_unbuildable"):
        leave_to_eager()
    try:
        found = call_ahead(context, cls.backward, gradient)
    except Exception:
        # Eager raises it only if the backward pass gets here.
        leave_to_eager()
    found = found if isinstance(found, tuple) else (found,)
    if len(found) != len(args) or any(
        one is not None and not isinstance(given, Tensor)
        for given, one in zip(args, found, strict=True)
    ):
        leave_to_eager()
    inputs = [one for one, is_needed in zip(args, needs, strict=True) if is_needed]
    gradients = [one for one, is_needed in zip(found, needs, strict=True) if is_needed]
    close_rule(result, inputs, gradients, context.saved_tensors)
    return result


def _is_plain(value: Any) -> bool:
    """Any other object on `ctx` could be in another state by the time of the backward pass."""
    if isinstance(value, (tuple, list)):
        return all(_is_plain(one) for one in value)
    return value is None or isinstance(value, _PLAIN)


def _is_unusual(cls: Any) -> bool:
    return cls.vjp is not torch.autograd.Function.vjp or getattr(cls, "boxed_grads_call", False)
