"""Compare many random programs with eager, and print those that differ or crash, cut down."""

import argparse
import collections
import gc
import itertools
import os
import pathlib
import pickle
import re
import signal
import sys
import traceback

import torch

import dy2st

from .comparison import MODES, WAYS, Verdict, compare
from .generator import DIALECTS, generate
from .shrinker import shrink

BATCH = 25
SHARES = {
    "compiled": "ran kernels",
    "unbroken": "with no break",
    "whole": "with no exit at all",
    "Loop": "ran a compiled loop",
    "If": "a compiled branch",
    "raised": "raised",
}


def in_child(function, seconds):
    """The function's result, or else how its process ended. The limit is on processor time."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        signal.alarm(300)  # A deadlock takes no processor time.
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
    if -status in (signal.SIGPROF, signal.SIGALRM):
        return "hangs"
    return f"crashes with status {status}"


def judge(source, mode, ways=tuple(WAYS), seconds=10):
    """Each way has a process of its own, so that a crash can be blamed on it."""
    verdicts = []
    for way in ways:
        result = in_child(lambda way=way: compare(source, mode, [way]), seconds)
        # A key function that grows the list that it sorts is one way for eager to take for ever.
        if result == "hangs" and in_child(lambda: compare(source, mode, []), seconds) == "hangs":
            return Verdict(None, counts=collections.Counter(endless=1))
        verdicts.append(Verdict(result, way) if isinstance(result, str) else result)
        if verdicts[-1].difference:
            return verdicts[-1]
    return verdicts[0]


def judge_batch(programs):
    verdicts = in_child(lambda: [compare(*program) for program in programs], 60)
    return [judge(*program) for program in programs] if isinstance(verdicts, str) else verdicts


def sort_of(text):
    return re.sub(r"\b\d+\b", "N", (text or "").partition("\n")[0])


def children_seconds():
    return os.times().children_user + os.times().children_system


def report(label, source, mode, way, shrinks=True):
    began = children_seconds()
    sort = sort_of(judge(source, mode, [way]).difference)
    # Many candidates are endless loops.
    seconds = 0.1 + 2 * (children_seconds() - began)

    def still_fails(candidate):
        return sort_of(judge(candidate, mode, [way], seconds).difference) == sort

    if shrinks and sort not in ("", "hangs"):
        source = shrink(source, still_fails)
    difference = judge(source, mode, [way]).difference or "fails only after the seeds before it"
    print(f"\n{label}, --mode {mode}, {way}: {difference}\n{source}\n", flush=True)


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.random_programs", description=__doc__)
    add = parser.add_argument
    add("--dialect", choices=DIALECTS, help="default: each in turn")
    add("--mode", choices=MODES, help="default: each in turn")
    add("--count", type=int, default=1000, help="how many programs to run")
    add("--seed", type=int, default=0, help="the first program's seed")
    add("--shrink", type=int, default=3, help="how many failures to cut down")
    add("--causes", type=int, default=0, help="how many of the commonest causes of exits to list")
    add("--file", type=pathlib.Path, help="run a program that was printed earlier, and no others")
    return parser.parse_args()


def summarize(verdicts, most_causes):
    """Returns the seeds that failed, with the first of each sort ahead of the second of any."""
    counts = sum((verdict.counts for verdict in verdicts.values()), collections.Counter())
    calls = counts["calls"] or 1
    shares = (f"{counts[name] / calls:.0%} {text}" for name, text in SHARES.items())
    print("Of their calls,", ", ".join(shares))
    if counts["endless"]:
        print(counts["endless"], "did not finish eagerly either, and were not compared")
    slowest = sorted(((v.counts["seconds"], seed) for seed, v in verdicts.items()), reverse=True)
    print("Slowest:", ", ".join(f"seed {seed}, {seconds:.1f} s" for seconds, seed in slowest[:3]))
    causes, failures = collections.defaultdict(list), collections.defaultdict(list)
    for seed, verdict in verdicts.items():
        for cause in set(map(sort_of, verdict.causes)):
            causes[cause].append(seed)
        if verdict.difference:
            failures[f"{verdict.way}: {sort_of(verdict.difference)}"].append(seed)
    for cause, seeds in sorted(causes.items(), key=lambda item: -len(item[1]))[:most_causes]:
        print(f"{len(seeds):6} {cause}; first in seed {seeds[0]}")
    print(sum(map(len, failures.values())), "failed")
    for sort, seeds in failures.items():
        print(f"{len(seeds):6} {sort}; seeds", *seeds[:20], flush=True)
    return [
        seed
        for row in itertools.zip_longest(*failures.values())
        for seed in row
        if seed is not None
    ]


def main():
    options = parse_arguments()
    os.environ.setdefault("DY2ST_LOG", "breaks")

    # What is set up on first use is set up once, and not in every child.
    torch.set_num_threads(1)
    dy2st.compile(torch.neg)(torch.ones(1))
    gc.freeze()

    def program(seed):
        mode = options.mode or MODES[seed % len(MODES)]
        if options.file:
            return options.file.read_text(), mode
        dialect = options.dialect or list(DIALECTS)[seed // len(MODES) % len(DIALECTS)]
        return generate(dialect, seed), mode

    verdicts = {}
    seeds = range(options.seed, options.seed + (1 if options.file else options.count))
    for first in range(0, len(seeds), BATCH):
        batch = seeds[first : first + BATCH]
        verdicts.update(zip(batch, judge_batch([*map(program, batch)]), strict=True))
    print(f"{len(seeds)} programs in {children_seconds():.0f} s of processor time")
    failed = summarize(verdicts, options.causes)
    for seed in failed[: 1 if options.file else options.shrink]:
        label = options.file or f"Seed {seed}"
        report(label, *program(seed), verdicts[seed].way, shrinks=not options.file)
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
