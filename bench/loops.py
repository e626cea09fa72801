"""What a long loop costs to compile, and what a rare print in it costs: python -m bench.loops."""

import os
import statistics
import time

import torch

import dy2st
from bench.report import duration

ROUNDS = 15
TRIPS, PERIOD = 10_000, 100
SINK = open(os.devnull, "w")


def advance(position, speed):
    speed = speed - 0.01 * position.sin()
    return position + 0.01 * speed, speed


def quiet(position, speed, trips):
    for _ in range(trips):
        position, speed = advance(position, speed)
    return position


def printing(position, speed, trips):
    for step in range(trips):
        position, speed = advance(position, speed)
        if step % PERIOD == 0:
            print(step, speed.abs().max().item(), file=SINK)
    return position


def prints_alone(position, speed, trips):
    for step in range(0, trips, PERIOD):
        print(step, speed.abs().max().item(), file=SINK)


def seconds(function, *args):
    began = time.perf_counter()
    function(*args)
    return time.perf_counter() - began


def compile_seconds(*args):
    dy2st.reset()
    dy2st.compile(quiet)(*args)
    return dy2st.stats().compile_seconds


def medians(measures):
    """The measures take turns, so that a slow spell falls on them all."""
    rounds = [[measure() for measure in measures.values()] for _ in range(ROUNDS)]
    for label, figures in zip(measures, zip(*rounds, strict=True), strict=True):
        print(f"{label:<32}{duration(statistics.median(figures)):>10}")


def main():
    state = torch.linspace(-1, 1, 64), torch.zeros(64)
    medians(
        {f"compiling {n:,} trips": lambda n=n: compile_seconds(*state, n) for n in (100, TRIPS)}
    )
    functions = {
        f"{TRIPS:,} trips": dy2st.compile(quiet),
        f"with {TRIPS // PERIOD} prints": dy2st.compile(printing),
        "the prints alone, eager": prints_alone,
    }
    medians({label: lambda f=f: seconds(f, *state, TRIPS) for label, f in functions.items()})


if __name__ == "__main__":
    main()
