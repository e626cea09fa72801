"""The machine's limits, and the least time that they allow a program."""

import collections
import json
import os
import subprocess
import tempfile
import timeit
from pathlib import Path

import numpy as np


def measure(settings):
    """With the threads and the vector width that the contenders get. None of it runs dy2st."""
    import torch  # Here, since it is slow to load and `--list` does not need it.

    source = Path(__file__).with_name("machine.cpp")
    flags = ["-O2", "-march=native", "-ffp-contract=fast", "-fopenmp"]
    flags += ["-mno-avx512f"] if settings.avx2 else []
    with tempfile.TemporaryDirectory() as folder:
        probe = f"{folder}/machine"
        subprocess.run([os.environ.get("CXX", "g++"), *flags, source, "-o", probe], check=True)
        command = [probe, str(min(settings.round_seconds, 0.1) / 2)]
        figures = subprocess.check_output(command, env=os.environ | settings.environment())
    calls = {"torch": _empty_call(torch), "numpy": _empty_call(np)}
    return json.loads(figures) | {"empty_call_seconds": calls}


def _empty_call(library):
    """A Python function that does nothing but allocate its result."""
    like, small = library.empty_like, library.zeros(1)
    return min(timeit.repeat(lambda: like(small), number=1000, repeat=20)) / 1000


def least_time(machine, library, work):
    """`work` has the flops and the bytes of each call. Every call waits for its own worst limit."""
    totals = collections.Counter()
    for flops, size in work:
        seconds = {
            "call": machine["empty_call_seconds"][library],
            "FMA": flops / machine["flops_per_second"],
            "bandwidth": size / _bandwidth(machine["bytes_per_second"], size),
        }
        worst = max(seconds, key=seconds.get)
        totals[worst] += seconds[worst]
    flops, size = map(sum, zip(*work, strict=True))
    binding = max(totals, key=totals.get)
    return {"seconds": totals.total(), "binding": binding, "flops": flops, "bytes": size}


def _bandwidth(curve, size):
    """The best that was measured from the footprint just under `size` upwards."""
    return max(rate for footprint, rate in curve if 2 * footprint > min(size, curve[-1][0]))
