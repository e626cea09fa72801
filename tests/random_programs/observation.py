"""Describes a program's state as plain data, in which identities and shared memory show."""

import collections.abc
import traceback
import types

import torch

from .library import Record

ATOMS = (int, float, str, slice, range, type(None), type(NotImplemented))


class Observer:
    def __init__(self, namespace):
        self.namespace = namespace
        self.numbers = {}

    def number(self, identity):
        """Numbers objects in the order in which they are met. Also says if this one is new."""
        count = len(self.numbers)
        return self.numbers.setdefault(identity, count), len(self.numbers) > count

    def describe(self, value):
        if isinstance(value, ATOMS):
            return repr(value)
        if isinstance(value, type):
            return value.__name__
        if isinstance(value, (tuple, frozenset)):
            return type(value).__name__, [self.describe(item) for item in value]
        number, is_new = self.number(id(value))
        return (type(value).__name__, number, self.contents(value)) if is_new else number

    def contents(self, value):
        if type(value) is torch.Tensor:
            storage = self.number(("storage", value.untyped_storage().data_ptr()))[0]
            layout = value.dtype, value.shape, value.stride(), value.storage_offset(), storage
            return value.tolist(), layout, value._is_view(), value._version > 0
        if isinstance(value, BaseException):
            lines = [
                (frame.f_code.co_name, line)
                for frame, line in traceback.walk_tb(value.__traceback__)
                if frame.f_globals is self.namespace
            ]
            return lines, self.describe((value.args, value.__context__, value.__cause__))
        return self.describe(tuple(self.parts(value)))

    def parts(self, value):
        if isinstance(value, dict):
            return value.items()
        if isinstance(value, (list, set, collections.abc.ItemsView)):
            return value
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.FunctionType):
            return value.__qualname__, value.__defaults__
        if isinstance(value, (self.namespace["Root"], types.SimpleNamespace, Record)):
            state = object.__getstate__(value)  # With __slots__, it is (None, a new dict).
            return (state[1] if isinstance(state, tuple) else state or {}).items()
        return ()
