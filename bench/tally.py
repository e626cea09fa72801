"""Counts the work that no compiler could spare a torch function, by running it eagerly."""

import collections
import math
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from bench.program import leaves

aten = torch.ops.aten
# torch's table has matrix products, convolution and attention, but no products with a vector.
FLOPS = flop_registry | {
    aten.dot: lambda a, b, **_: 2 * a.numel(),
    aten.mv: lambda a, b, **_: 2 * a.numel(),
    aten.addmv: lambda bias, a, b, **_: 2 * a.numel(),
}
GATHERS = (aten.embedding, aten.gather, aten.index, aten.index_select)


def tally(fn, *args, **kwargs):
    """Its result, the flops of its products, and the bytes that it read of older tensors.

    A float64 operation counts twice, since it takes the lanes of two in float32.
    """
    # oneDNN's recurrent layers and the transformer's fast path would hide their products.
    slow_path = mock.patch.object(torch.backends.mha, "get_fastpath_enabled", lambda: False)
    with slow_path, torch.backends.mkldnn.flags(enabled=False, allow_tf32=None), _Tally() as counts:
        result = fn(*args, **kwargs)
    return result, counts.flops, counts.bytes_read()


class _Tally(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.flops = 0
        self._made = set()  # The storages that the call allocated.
        self._read = collections.defaultdict(dict)  # Of the others, the bytes of each part read.

    def bytes_read(self):
        return sum(min(size, sum(parts.values())) for (_, size), parts in self._read.items())

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = op(*args, **kwargs)
        if op.is_view:
            return result
        inputs, outputs = _tensors((args, kwargs)), _tensors(result)
        if formula := FLOPS.get(op.overloadpacket):
            self.flops += formula(*args, **kwargs, out_val=result) * inputs[0].itemsize // 4
        name = op.overloadpacket.__name__
        reads_only_a_shape = name.endswith("_like") or name.startswith("new_")
        for tensor in () if reads_only_a_shape else inputs:
            if _storage(tensor) in self._made:
                continue
            parts = self._read[_storage(tensor)]
            if op.overloadpacket in GATHERS and tensor is args[0]:
                parts["gathered"] = parts.get("gathered", 0) + result.nbytes
            else:
                axes = zip(tensor.shape, tensor.stride(), strict=True)
                size = math.prod(extent for extent, stride in axes if stride) * tensor.itemsize
                parts[tensor.data_ptr(), size] = size
        self._made |= set(map(_storage, outputs)) - set(map(_storage, inputs))
        return result


def _tensors(values):
    return [value for value in leaves(values) if isinstance(value, torch.Tensor)]


def _storage(tensor):
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes()
