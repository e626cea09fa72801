"""One program under one contender, in this process."""

import contextlib
import importlib
import inspect
import re
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import dy2st

WARM_UPS = 3
SAMPLES = 256  # Of each tensor of a model that is trained.


class Entry:
    """`program` is "set.name", and `contender` one of `bench.contest.CONTENDERS`."""

    def __init__(self, program, contender, size="usual", device="cpu"):
        set_name, name = program.split(".")
        module = importlib.import_module(f"bench.workloads.{set_name}")
        self._torch = None
        if contender == "torch.compile" or not getattr(module, "NUMPY", False):
            self._torch = importlib.import_module("torch")
            self._torch.manual_seed(0)
        self._is_on_gpu = device == "cuda" and self._torch is not None
        if self._is_on_gpu:
            self._torch.set_default_device(device)
            self._torch.backends.cudnn.allow_tf32 = False  # Or results could not be compared.
        np.random.seed(0)
        make = getattr(module, name)
        fn, calls, *driver = make() if size == "usual" else make(size)
        self._grad = getattr(module, "GRAD", False)
        variables = inspect.getclosurevars(fn).nonlocals.values() if self._grad else ()
        self._models = [v for v in variables if isinstance(v, self._torch.nn.Module)]
        fullgraph = getattr(module, "FULLGRAPH", False)
        if contender == "torch.compile":
            fn = self._torch.compile(fn)
        elif contender == "reduce-overhead":
            fn = self._torch.compile(fn, mode=contender)
        elif contender == "numba":
            fn = importlib.import_module("numba").njit(fn)
        elif contender == "dy2st.compile":
            fn = dy2st.compile(fn, fullgraph=fullgraph)
        elif contender == "jax.jit":
            fn, calls = importlib.import_module("bench.rewrites").stand_in(name, fn, calls)
        fns = [fn] * len(calls)
        if contender == "dy2st.fixed":
            # One for each call, since one alone stops compiling after so many shapes.
            fns = [dy2st.compile(fn, fullgraph=fullgraph, dynamic=False) for _ in calls]
        self._calls = [
            (driver[0], (fn, *args)) if driver else (fn, args)
            for fn, args in zip(fns, calls, strict=True)
        ]
        self._mode = dy2st.enable if contender == "dy2st.enable" else contextlib.nullcontext
        self._contender = contender
        self._compiles = []  # The total after each call of the warm-up.

    def warm_up(self):
        """The seconds that the first timings took, and what they returned and left in models."""
        seconds, arrays = 0.0, []
        for _ in range(WARM_UPS):
            for call in self._calls:
                elapsed, result = self._run([call], 1)
                self._compiles.append(dy2st.stats().compiles)
                seconds += elapsed
                arrays += _arrays(result)
        for model in self._models:
            gradients = [p.grad for p in model.parameters() if p.grad is not None]
            for tensor in (*model.state_dict().values(), *gradients):
                arrays += _arrays(tensor.flatten()[:: tensor.numel() // SAMPLES + 1])
        return seconds, arrays

    def has_dropout(self):
        layers = [layer for model in self._models for layer in model.modules()]
        return any(isinstance(layer, self._torch.nn.Dropout) and layer.training for layer in layers)

    def time(self, duration):
        """The seconds that one timing takes, as the mean over about `duration` seconds."""
        # Untimed: it wakes the threads and fills the caches.
        first, _ = self._run(self._calls, 1)
        probes = int(min(duration / 20 / first, 100))
        each = self._run(self._calls, probes)[0] / probes if probes else first
        repeats = max(1, round(duration / each))
        return self._run(self._calls, repeats)[0] / repeats

    def facts(self):
        """What there is to report besides times."""
        # Unlike getrusage's figure, this one is not inherited from the parent process.
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        facts = {"peak_bytes": int(peak[1]) * 1024}
        if self._contender.startswith("dy2st"):
            before = dy2st.stats()
            self._run(self._calls, 1)
            after = dy2st.stats()
            facts["compile_seconds"] = after.compile_seconds
            facts["compiles"] = self._compiles[-1]
            facts["last_compiling_call"] = self._compiles.index(self._compiles[-1]) + 1
            facts["compiles_while_timed"] = after.compiles - self._compiles[-1]
            for name in ("runs", "breaks", "exits", "eager_ops"):
                facts[f"{name}_per_timing"] = getattr(after, name) - getattr(before, name)
        return facts

    def environment(self):
        if not self._torch:
            return {"numpy": np.__version__}
        facts = {"torch": self._torch.__version__, "threads": self._torch.get_num_threads()}
        return facts | ({"gpu": self._torch.cuda.get_device_name()} if self._is_on_gpu else {})

    def has_vector_inductor(self):
        """Inductor silently writes scalar code if its probe for vector instructions fails."""
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        return bool(pick_vec_isa())

    def _run(self, calls, repeats):
        grad = self._torch.set_grad_enabled(self._grad) if self._torch else contextlib.nullcontext()
        # The loop shares a frame with enable(), which leaves its caller eager.
        with grad, self._mode():
            start = time.perf_counter()
            for _ in range(repeats):
                for target, args in calls:
                    result = None  # Or its memory could not be reused.
                    result = target(*args)
            if self._is_on_gpu:
                self._torch.cuda.synchronize()
            return time.perf_counter() - start, result


def _arrays(result):
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, (list, tuple)):
        return [array for item in result for array in _arrays(item)]
    return [result.numpy(force=True).copy() if hasattr(result, "numpy") else np.array(result)]
