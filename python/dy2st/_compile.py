"""compile(), for callables and for modules, and skip()."""

import copy
import functools
import logging
import sys
import traceback
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast, overload

from dy2st import _core

Target = TypeVar("Target", bound=Callable[..., Any])


@overload
def compile(target: Target, *, fullgraph: bool = False, dynamic: bool | None = None) -> Target: ...
@overload
def compile(
    *, fullgraph: bool = False, dynamic: bool | None = None
) -> Callable[[Target], Target]: ...
def compile(target: Any = ..., *, fullgraph: bool = False, dynamic: bool | None = None) -> Any:
    """Compile a function, a method, an nn.Module or any other callable when it is called.

    With `fullgraph=True`, anything that would run eagerly raises CaptureError instead.

    A size or a number becomes a symbol once it has varied between calls. With `dynamic=True` those
    of the arguments do so at once, and with `dynamic=False` none does.
    """
    if not isinstance(fullgraph, bool):
        raise TypeError(f"fullgraph must be True or False, not {fullgraph!r}")
    if dynamic is not None and not isinstance(dynamic, bool):
        raise TypeError(f"dynamic must be True, False or None, not {dynamic!r}")
    alike = functools.partial(compile, fullgraph=fullgraph, dynamic=dynamic)
    if target is ...:
        return alike
    if isinstance(target, (staticmethod, classmethod)):
        return type(target)(alike(target.__func__))
    if not callable(target):
        raise TypeError(f"target must be callable, not {type(target).__name__}")
    if (earlier := compiled_part(target)) is not None:
        target = earlier._dy2st_target
    compiled = _core.compile(target, fullgraph, dynamic)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(target, torch.nn.Module):
        return _twin(target, compiled, fullgraph, dynamic)
    # Only a function's attributes are copied: any other object's are its state.
    is_function = isinstance(target, (types.FunctionType, types.MethodType))
    return functools.update_wrapper(compiled, target, updated=("__dict__",) if is_function else ())


def skip(target: Target) -> Target:
    """Mark a function as never to be recorded. A call to it from compiled code is a break."""
    code = getattr(getattr(target, "__func__", target), "__code__", None)
    if not isinstance(code, types.CodeType):
        raise TypeError(f"target must be a Python function or method, not {type(target).__name__}")
    _core.skip(code)
    return target


def compiled_part(target: object) -> _core.Compiled | None:
    """What runs when `target` is called, if it came from compile()."""
    if isinstance(target, _core.Compiled):
        return target
    return vars(type(target)).get("_dy2st_compiled")


def _twin(
    module: Target, compiled: _core.Compiled, fullgraph: bool, dynamic: bool | None
) -> Target:
    """An instance of a subclass that shares the module's attributes, and whose calls compile."""
    base = type(module)
    namespace = {
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__doc__": base.__doc__,
        "__call__": compiled,
        "_dy2st_compiled": compiled,
        # A copy must call its own module, not this one.
        "__reduce_ex__": lambda self, protocol: (_compile_again, (module, fullgraph, dynamic)),
    }
    metaclass: Any = type(base)
    twin: Any = object.__new__(metaclass(base.__name__, (base,), namespace))
    object.__setattr__(twin, "__dict__", vars(module))
    return cast(Target, twin)


# Pickled modules name this function, with two arguments or with three.
def _compile_again(module: Target, fullgraph: bool, dynamic: bool | None = None) -> Target:
    return compile(module, fullgraph=fullgraph, dynamic=dynamic)


# It keys its memo by addresses, so every call would be recorded afresh, with all that follows it.
skip(copy.deepcopy)
# Nearly every line of these would be a break.
skip(logging.Logger._log)
skip(traceback.extract_stack)
skip(traceback.format_stack)
