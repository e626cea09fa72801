"""A slice of the random programs. `python -m tests.random_programs` runs any number."""

import pytest
from random_programs.comparison import compare
from random_programs.generator import generate
from random_programs.shrinker import shrink

import dy2st

COUNT = 200
MODES = ("compile", "enable")


@pytest.mark.parametrize("mode", MODES)
def test_random_programs_behave_as_they_do_eagerly(mode):
    seeds = range(MODES.index(mode), COUNT * len(MODES), len(MODES))
    verdicts = {seed: compare(generate("python", seed), mode) for seed in seeds}
    assert {seed: v.difference for seed, v in verdicts.items() if v.difference} == {}
    calls = sum(verdict.counts["calls"] for verdict in verdicts.values())
    assert sum(verdict.counts["compiled"] for verdict in verdicts.values()) > 0.8 * calls
    assert sum(verdict.counts["unbroken"] for verdict in verdicts.values()) > 0.3 * calls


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
