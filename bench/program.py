"""Sets up one program of bench/workloads/, in this process."""

import contextlib
import importlib
import inspect
from collections.abc import Iterable, Mapping

import numpy as np

SAMPLES = 256  # Of each tensor of a model that is trained.


class Program:
    """`name` is "set.name". It seeds the libraries, and sets torch's default device and dtype."""

    def __init__(self, name, size="usual", device="cpu", transposed=False, float64=False):
        set_name, self.name = name.split(".")
        module = importlib.import_module(f"bench.workloads.{set_name}")
        self.torch = None if getattr(module, "NUMPY", False) else importlib.import_module("torch")
        self.is_on_gpu = device == "cuda" and self.torch is not None
        if self.torch:
            self.torch.manual_seed(0)
            self.torch.set_default_dtype(self.torch.float64 if float64 else self.torch.float32)
        if self.is_on_gpu:
            self.torch.set_default_device(device)
            self.torch.backends.cudnn.allow_tf32 = False  # Or results could not be compared.
        np.random.seed(0)
        make = getattr(module, self.name)
        self.fn, self.calls, *self._driver = make() if size == "usual" else make(size)
        if transposed:
            self.calls = [tuple(map(self._by_columns, args)) for args in self.calls]
        self._grad = getattr(module, "GRAD", False)
        self._trained = modules_of(self.fn) if self._grad else []

    def bind(self, fn, args):
        """The target and the arguments of one call, with `fn` in the place of its own function."""
        return (self._driver[0], (fn, *args)) if self._driver else (fn, args)

    def grad_mode(self):
        return self.torch.set_grad_enabled(self._grad) if self.torch else contextlib.nullcontext()

    def state(self):
        """Samples of the weights, buffers and gradients of the models that it trains."""
        samples = []
        for model in self._trained:
            gradients = [p.grad for p in model.parameters() if p.grad is not None]
            for tensor in (*model.state_dict().values(), *gradients):
                samples += arrays(tensor.flatten()[:: tensor.numel() // SAMPLES + 1])
        return samples

    def has_dropout(self):
        layers = [layer for model in self._trained for layer in model.modules()]
        return any(isinstance(layer, self.torch.nn.Dropout) and layer.training for layer in layers)

    def _by_columns(self, value):
        """The same values, with the last two axes exchanged in memory."""
        if getattr(value, "ndim", 0) < 2:
            return value
        return (value.mT.contiguous() if self.torch else value.mT.copy()).mT


def modules_of(fn):
    """The torch modules that it is, or closes over."""
    module = importlib.import_module("torch").nn.Module
    values = [fn] if isinstance(fn, module) else inspect.getclosurevars(fn).nonlocals.values()
    return [value for value in values if isinstance(value, module)]


def leaves(value):
    if isinstance(value, Mapping):
        value = list(value.values())
    # A transformer's cache of keys and values is one such.
    if isinstance(value, Iterable) and not isinstance(value, str) and not hasattr(value, "shape"):
        return [leaf for item in value for leaf in leaves(item)]
    return [value]


def arrays(result):
    """Copies of all that a call returned."""
    return [
        leaf.numpy(force=True).copy() if hasattr(leaf, "numpy") else np.array(leaf)
        for leaf in leaves(result)
    ]
