"""A quick look at a few built-in programs, eager and compiled. It downloads nothing."""

import statistics
import sys

import dy2st
from bench.contest import mismatch
from bench.entry import Entry
from bench.report import duration

PROGRAMS = (
    "small.tiny_expression",
    "small.policy_mlp",
    "small.cartpole_step",
    "fusion.bias_gelu_residual",
    "fusion.masked_softmax",
    "models.minilm_sentences",
)
ROUNDS, ROUND_SECONDS = 5, 0.05


def main(programs=PROGRAMS):
    print(f"{'program':<22}{'eager':>10}{'compiled':>10}{'speed-up':>10}{'compiling':>11}")
    for program in programs:
        dy2st.reset()
        entries = Entry(program, "eager"), Entry(program, "dy2st.compile")
        (_, expected), (_, actual) = (entry.warm_up() for entry in entries)
        if difference := mismatch(actual, expected):
            sys.exit(f"{program}: {difference}")
        rounds = [[entry.time(ROUND_SECONDS) for entry in entries] for _ in range(ROUNDS)]
        eager, compiled = map(statistics.median, zip(*rounds, strict=True))
        stats = dy2st.stats()
        print(
            f"{program.split('.')[1]:<22}{duration(eager):>10}{duration(compiled):>10}"
            f"{eager / compiled:>9.1f}x{duration(stats.compile_seconds):>11}"
            f"{'' if stats.runs else '  ran no compiled code'}",
            flush=True,
        )


if __name__ == "__main__":
    main()
