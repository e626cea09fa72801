"""Compare many random programs with eager, and print those that differ or crash, cut down."""

import argparse
import gc
import os
import pickle
import signal
import sys
import time
import traceback

import torch

import dy2st

from .comparison import MODES, Verdict, compare
from .generator import generate
from .shrinker import shrink

BATCH = 100


def in_child(function, seconds):
    """The function's result, or else how its process ended."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        signal.alarm(seconds)
        try:
            result = function()
        except Exception as error:
            result = f"raises {type(error).__name__} outside main\n{traceback.format_exc()}"
        with open(writer, "wb") as pipe:
            pickle.dump(result, pipe)
        os._exit(0)
    os.close(writer)
    with open(reader, "rb") as pipe:
        data = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status == 0:
        return pickle.loads(data)
    return "hangs" if status == -signal.SIGALRM else f"crashes\nwith status {status}"


def judge(source, mode, seconds=10):
    """A verdict whose difference, if there is one, starts with a line that says of what sort."""
    result = in_child(lambda: compare(source, mode), seconds)
    if isinstance(result, str):
        return Verdict(result)
    return result._replace(difference=result.difference and "differs\n" + result.difference)


def mode_of(seed):
    return MODES[seed % len(MODES)]


def judge_batch(seeds):
    verdicts = in_child(lambda: [compare(generate(seed), mode_of(seed)) for seed in seeds], 60)
    if isinstance(verdicts, str):
        return [judge(generate(seed), mode_of(seed)) for seed in seeds]
    return verdicts


def report(seed):
    source, mode = generate(seed), mode_of(seed)

    def sort_of_failure(candidate):
        return (judge(candidate, mode, seconds=1).difference or "").partition("\n")[0]

    if (sort := sort_of_failure(source)) in ("differs", "crashes"):
        source = shrink(source, lambda candidate: sort_of_failure(candidate) == sort)
    difference = judge(source, mode).difference or "fails only after the seeds before it"
    print(f"\nSeed {seed}, under {mode}, {difference}\n{source}\n", flush=True)


def main():
    parser = argparse.ArgumentParser("python -m tests.random_programs", description=__doc__)
    parser.add_argument("--count", type=int, default=1000, help="how many programs to run")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed")
    parser.add_argument("--shrink", type=int, default=3, help="how many failures to cut down")
    options = parser.parse_args()

    # What is set up on first use is set up once, and not in every child.
    torch.set_num_threads(1)
    dy2st.compile(torch.neg)(torch.ones(1))
    gc.freeze()

    began, verdicts = time.perf_counter(), {}
    seeds = range(options.seed, options.seed + options.count)
    for first in range(0, len(seeds), BATCH):
        batch = seeds[first : first + BATCH]
        verdicts.update(zip(batch, judge_batch(batch), strict=True))
    failed = [seed for seed, verdict in verdicts.items() if verdict.difference]
    calls = sum(verdict.calls for verdict in verdicts.values()) or 1
    compiled = sum(verdict.compiled_calls for verdict in verdicts.values()) / calls
    whole = sum(verdict.whole_calls for verdict in verdicts.values()) / calls
    print(f"{len(seeds)} programs in {time.perf_counter() - began:.0f} s", end=": ")
    print(f"{compiled:.0%} of calls ran kernels, {whole:.0%} with no break")
    print(f"{len(failed)} failed", *failed[:100], flush=True)
    for seed in failed[: options.shrink]:
        report(seed)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
