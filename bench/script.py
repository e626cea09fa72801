"""A script that calls a program from its top-level loops. bench/scripts.py runs it."""

import json
import pickle
import sys
import time
from pathlib import Path

from bench.entry import WARM_UPS, peak_bytes
from bench.program import Program, arrays

if __name__ == "__main__":
    arguments, rounds, round_seconds, output = json.loads(sys.argv[1])
    program = Program(*arguments)
    calls = [program.bind(program.fn, args) for args in program.calls]
    if program.torch:
        # Not a `with` block, which `python -m dy2st` would take as one piece with all its loops.
        program.grad_mode().__enter__()

    start, results = time.perf_counter(), []
    for target, args in calls * WARM_UPS:
        results += arrays(target(*args))
    figures = {"warm_up_seconds": time.perf_counter() - start, "rounds": []}
    results += program.state()

    for _ in range(rounds):
        start, trips = time.perf_counter(), 0
        # The clock also keeps a compiler from merging trips, or dropping all but the last.
        while not trips or time.perf_counter() < start + round_seconds:
            for target, args in calls:
                result = None  # Or its memory could not be reused.
                result = target(*args)
            trips += 1
        figures["rounds"].append((time.perf_counter() - start) / trips)

    Path(output).write_bytes(pickle.dumps((figures | {"peak_bytes": peak_bytes()}, results)))
