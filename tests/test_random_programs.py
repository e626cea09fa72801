"""A slice of the random programs. `python -m tests.random_programs` runs any number."""

import collections

import pytest
from random_programs.comparison import MODES, compare
from random_programs.generator import generate
from random_programs.shrinker import shrink

import dy2st

FIRST_SEED = 30  # A few programs take seconds to record, and none of these does.


# The shares are of the calls: those that ran a kernel, had no break, or ran a graph with that node.
@pytest.mark.parametrize(
    ("dialect", "count", "least_shares"),
    [
        ("python", 240, {"compiled": 0.8, "unbroken": 0.3}),
        ("flow", 30, {"whole": 0.4, "Loop": 0.25, "If": 0.35}),
        ("mixed", 30, {"compiled": 0.7, "Loop": 0.05, "If": 0.15}),
        ("shapes", 15, {"whole": 0.4, "Loop": 0.05, "If": 0.15}),
    ],
)
def test_random_programs_behave_as_they_do_eagerly(dialect, count, least_shares):
    seeds = range(FIRST_SEED, FIRST_SEED + count)
    verdicts = {seed: compare(generate(dialect, seed), MODES[seed % len(MODES)]) for seed in seeds}
    assert {seed: (v.way, v.difference) for seed, v in verdicts.items() if v.difference} == {}
    counts = sum((verdict.counts for verdict in verdicts.values()), collections.Counter())
    for name, least in least_shares.items():
        assert counts[name] > least * counts["calls"], name


def test_a_loop_whose_first_value_is_named_inside_it():
    verdict = compare(generate("flow", 4241), "dynamic", ["pausing"])
    assert verdict.difference is None and verdict.counts["Loop"] > 0


TELLTALE = """
import dy2st
def main(runs):
    return torch.ones(1) + 1
unrelated = [1, 2]
runs = 0
check()
runs = dy2st.stats().runs
check()
"""


def test_a_difference_is_found_and_cut_down():
    def differs(source):
        dy2st.reset()
        try:
            return compare(source, "compile").difference is not None
        except Exception:
            return False

    assert differs(TELLTALE)
    shrunk = shrink(TELLTALE, differs)
    assert differs(shrunk) and "unrelated" not in shrunk
