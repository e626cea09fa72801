"""Runs the contenders on one program, in interleaved rounds, and checks their results."""

import contextlib
import dataclasses
import statistics
import tempfile
import time

import numpy as np

from bench.limits import least_time
from bench.worker import Failure, Worker

INDUCTORS = ("torch.compile", "reduce-overhead", "torch.frozen")
PEERS = ("eager", "torch.compile", "reduce-overhead", "numba")  # Ratios are to the best of these.
USUAL = (*PEERS, "dy2st.compile", "dy2st.enable")
ON_REQUEST = ("dy2st.fixed", "jax.jit", "torch.frozen", "onnxruntime")
CONTENDERS = (*USUAL, *ON_REQUEST)
# Each library has a switch of its own. ONNX Runtime has none for the width.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
ONLY_AVX2 = {
    "DY2ST_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}
RTOL, ATOL = 1e-3, 1e-4
PAUSE = 0.15  # For the last contender's idle threads to stop spinning. OpenBLAS's take 0.1 s.


class ScalarInductor(Exception):
    """torch.compile would be far too easy to beat."""


@dataclasses.dataclass
class Settings:
    contenders: tuple[str, ...] = USUAL
    size: str = "usual"
    device: str = "cpu"
    transposed: bool = False
    float64: bool = False
    threads: int | None = None
    avx2: bool = False
    rounds: int = 9
    round_seconds: float = 0.1
    compile_limit: float = 120
    inductor_cache: str | None = None  # An empty one is made for each program.

    def variant(self):
        """A Program's arguments after its name."""
        return self.size, self.device, self.transposed, self.float64

    def environment(self):
        """The variables to set in each process that is timed."""
        variables = {"HF_HUB_DISABLE_PROGRESS_BARS": "1"}
        if self.threads:
            variables |= dict.fromkeys(THREAD_VARIABLES, str(self.threads))
        return variables | (ONLY_AVX2 if self.avx2 else {})


def mismatch(actual, expected):
    """How two lists of arrays differ, or None if they match."""
    if len(actual) != len(expected):
        return f"{len(actual)} results, where eager has {len(expected)}"
    for ours, theirs in zip(actual, expected, strict=True):
        if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
            return f"{ours.dtype}{ours.shape}, where eager has {theirs.dtype}{theirs.shape}"
        is_float = np.issubdtype(theirs.dtype, np.floating)
        agree = np.isclose(ours, theirs, RTOL, ATOL, equal_nan=True) if is_float else ours == theirs
        if not agree.all():
            return f"{np.count_nonzero(~agree)} of {agree.size} elements differ from eager's"
    return None


def contest(program, settings, progress, machine=None):
    """A dict of figures for each contender. One that failed has an "error" and no time.

    Given the machine's limits, eager's also has the "limit" that they set the program.
    """
    # Eager always runs, and first, since it is the oracle.
    results = {name: {} for name in dict.fromkeys(("eager", *settings.contenders))}
    with contextlib.ExitStack() as stack:
        cache = settings.inductor_cache or stack.enter_context(tempfile.TemporaryDirectory())
        workers = {
            name: Worker(
                (program, name, *settings.variant()),
                settings.environment() | {"TORCHINDUCTOR_CACHE_DIR": f"{cache}/{name}"},
            )
            for name in results
        }
        stack.callback(lambda: [worker.close() for worker in workers.values()])

        def each(stage, step):
            for name in list(workers):
                if "error" in results["eager"]:
                    results[name].setdefault("error", "eager failed")
                    continue
                progress(f"{stage} {name}")
                try:
                    step(name, workers[name], results[name])
                except Failure as failure:
                    results[name] = {"error": str(failure)}
                    workers.pop(name).close()

        expected = []

        def warm_up(name, worker, result):
            result["warm_up_seconds"], arrays = worker.call("warm_up", limit=settings.compile_limit)
            if name == "eager":
                expected.extend(arrays)
            # Inductor has random numbers of its own.
            is_comparable = name not in INDUCTORS or not worker.call("has_dropout")
            if is_comparable and (difference := mismatch(arrays, expected)):
                raise Failure(f"wrong result: {difference}")
            uses_cpu_inductor = name in INDUCTORS and settings.device == "cpu"
            if uses_cpu_inductor and not worker.call("has_vector_inductor"):
                raise ScalarInductor(
                    "Inductor found no vector instructions; is its C++ compiler sound?"
                )

        def time_round(name, worker, result):
            time.sleep(PAUSE)
            seconds = worker.call("time", settings.round_seconds, limit=settings.compile_limit)
            result.setdefault("rounds", []).append(seconds)

        def conclude(name, worker, result):
            facts = worker.call("facts", limit=settings.compile_limit)
            result.update(facts, seconds=statistics.median(result["rounds"]))
            if name == "eager" and machine:  # Last, since counting takes memory.
                result["limit"] = least_time(machine, *worker.call("work"))

        each("setting up", lambda name, worker, result: result.update(worker.call("environment")))
        each("compiling", warm_up)
        for number in range(settings.rounds):
            each(f"round {number + 1}/{settings.rounds}", time_round)
        each("finishing", conclude)

    peers = [results[name]["seconds"] for name in PEERS if "seconds" in results.get(name, ())]
    for result in results.values():
        if "seconds" in result:
            result["ratio"] = min(peers) / result["seconds"]
            if limit := results["eager"].get("limit"):
                result["of_limit"] = limit["seconds"] / result["seconds"]
    return results
