"""Compare dy2st with eager on PyTorch's OpInfo database, and count the operators that it covers.

An operator is one entry of the database. It is covered if, in each of the chosen dtypes that it
supports, every one of its samples compiles whole: with no break, exit, eager op or library call,
and no work dropped at run time. The exit status is 1 if anything differs from eager.
"""

import argparse
import collections
import fnmatch
import multiprocessing
import sys
import traceback

import torch

from .sweep import (
    DTYPES,
    GRADIENT_DTYPES,
    GRADIENT_VARIANTS,
    OPERATORS,
    USUAL_VARIANTS,
    VARIANTS,
    Tally,
    sweep,
)

PATIENCE = 600  # Seconds for one operator.


def isolated(name, options):
    """Sweeps in a child process, so that a crash is one difference."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    latest = context.RawArray("c", 100)

    def work():
        def announce(label):
            latest.value = label.encode()

        try:
            settings = options.dtypes, options.variants, options.most, options.gradients
            sender.send(sweep(name, *settings, announce))
        except Exception:
            traceback.print_exc()

    child = context.Process(target=work)
    child.start()
    sender.close()
    try:
        if receiver.poll(PATIENCE):
            return receiver.recv()
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    return Tally(differences=[f"{latest.value.decode()}: it crashed or hung"])


def summarize(tallies, options):
    def covered(variants=("function",), dtypes=options.dtypes):
        return [name for name, tally in tallies.items() if not tally.obstacles(variants, dtypes)]

    names = covered()
    counts = {
        "operators": len(tallies),
        "calls": sum(tally.calls for tally in tallies.values()),
        "differences": sum(len(tally.differences) for tally in tallies.values()),
        "covered": len(names),
        "  by distinct name": len({OPERATORS[name].name for name in names}),
        "  by a kernel, and not only as a view": sum(tallies[name].ran_kernels for name in names),
        "  in every variant that was run": len(covered(options.variants)),
        "covered in float32": len(covered(dtypes=["float32"])),
    }
    by_reason = collections.defaultdict(list)
    for name, tally in tallies.items():
        for reason in {reason.split(": ")[-1] for reason in tally.obstacles(dtypes=options.dtypes)}:
            by_reason[reason].append(name)
    for reason, blocked in sorted(by_reason.items(), key=lambda item: -len(item[1])):
        print(f"{len(blocked):6}  {reason}: {' '.join(blocked)}")
    print()
    for label, count in counts.items():
        print(f"{count:6}  {label}")


def main():
    parser = argparse.ArgumentParser("python -m tests.opinfo", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help="patterns, such as 'special.*'")
    parser.add_argument("--gradients", action="store_true", help="differentiate each call")
    parser.add_argument("--dtypes", nargs="+", help="any of torch's")
    parser.add_argument("--variants", nargs="+", choices={*VARIANTS, *GRADIENT_VARIANTS})
    parser.add_argument("--most", type=int, help="vary only this many samples of each dtype")
    parser.add_argument("--shown", type=int, default=3, help="differences for each operator")
    options = parser.parse_args()
    options.dtypes = options.dtypes or (GRADIENT_DTYPES if options.gradients else DTYPES)
    options.variants = options.variants or (
        GRADIENT_VARIANTS if options.gradients else USUAL_VARIANTS
    )
    if not set(options.variants) <= set(GRADIENT_VARIANTS if options.gradients else VARIANTS):
        parser.error("a variant does not go with --gradients, or needs it")
    names = [name for name in OPERATORS if any(fnmatch.fnmatchcase(name, p) for p in options.names)]
    if not names:
        parser.error("no operator has such a name")

    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    tallies = {}
    for name in names:
        tallies[name] = isolated(name, options)
        for found in tallies[name].differences[: options.shown]:
            print(f"DIFFERS {name}, {found}", flush=True)
    summarize(tallies, options)
    return int(any(tally.differences for tally in tallies.values()))


if __name__ == "__main__":
    sys.exit(main())
