"""One program under one contender, in this process."""

import contextlib
import importlib
import re
import time
from pathlib import Path

import numpy as np

import dy2st
from bench.program import Program, arrays, leaves

WARM_UPS = 3


class Entry:
    """`contender` is one of `bench.contest.CONTENDERS`, and the other arguments are a Program's."""

    def __init__(self, name, contender, *variant):
        self._program = program = Program(name, *variant)
        fn, calls = program.fn, program.calls
        if contender == "torch.compile":
            fn = importlib.import_module("torch").compile(fn)
        elif contender == "reduce-overhead":
            fn = importlib.import_module("torch").compile(fn, mode=contender)
        elif contender == "torch.frozen":
            # Not among compile()'s options, which Dynamo does not see.
            config = importlib.import_module("torch._inductor.config")
            config.freezing = config.cpp_wrapper = True
            fn = importlib.import_module("torch").compile(fn)
        elif contender == "onnxruntime":
            fn = importlib.import_module("bench.onnx_runtime").stand_in(fn, calls)
        elif contender == "numba":
            fn = importlib.import_module("numba").njit(fn)
        elif contender == "dy2st.compile":
            fn = dy2st.compile(fn)
        elif contender == "jax.jit":
            fn, calls = importlib.import_module("bench.rewrites").stand_in(program.name, fn, calls)
        fns = [fn] * len(calls)
        if contender == "dy2st.fixed":
            # One for each call, since one alone stops compiling after so many shapes.
            fns = [dy2st.compile(fn, dynamic=False) for _ in calls]
        self._calls = [program.bind(fn, args) for fn, args in zip(fns, calls, strict=True)]
        self._mode = dy2st.enable if contender == "dy2st.enable" else contextlib.nullcontext
        self._contender = contender
        self._compiles = []  # The total after each call of the warm-up.

    def warm_up(self):
        """The seconds that the first timings took, and what they returned and left in models."""
        seconds, results = 0.0, []
        for _ in range(WARM_UPS):
            for call in self._calls:
                elapsed, result = self._run([call], 1)
                self._compiles.append(dy2st.stats().compiles)
                seconds += elapsed
                results += arrays(result)
        return seconds, results + self._program.state()

    def has_dropout(self):
        return self._program.has_dropout()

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
        facts = {"peak_bytes": peak_bytes()}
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

    def work(self):
        """The library, and the least flops and bytes of each call of the function in a timing."""
        program, work = self._program, []

        def counted(*args, **kwargs):
            if program.torch:
                tally = importlib.import_module("bench.tally").tally
                result, flops, read = tally(program.fn, *args, **kwargs)
            else:
                result, flops, read = program.fn(*args, **kwargs), 0, _bytes(args)
            work.append((flops, read + _bytes(result)))
            return result

        self._run([program.bind(counted, args) for args in program.calls], 1)
        return "torch" if program.torch else "numpy", work

    def environment(self):
        if not (torch := self._program.torch):
            return {"numpy": np.__version__}
        facts = {"torch": torch.__version__, "threads": torch.get_num_threads()}
        return facts | ({"gpu": torch.cuda.get_device_name()} if self._program.is_on_gpu else {})

    def has_vector_inductor(self):
        """Inductor silently writes scalar code if its probe for vector instructions fails."""
        from torch._inductor.cpu_vec_isa import pick_vec_isa

        return bool(pick_vec_isa())

    def _run(self, calls, repeats):
        # The loop shares a frame with enable(), which leaves its caller eager.
        with self._program.grad_mode(), self._mode():
            start = time.perf_counter()
            for _ in range(repeats):
                for target, args in calls:
                    result = None  # Or its memory could not be reused.
                    result = target(*args)
            if self._program.is_on_gpu:
                self._program.torch.cuda.synchronize()
            return time.perf_counter() - start, result


def peak_bytes():
    # Unlike getrusage's figure, this one is not inherited from the parent process.
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) * 1024


def _bytes(values):
    return sum(getattr(leaf, "nbytes", 0) for leaf in leaves(values))
