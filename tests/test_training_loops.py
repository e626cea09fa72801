"""Unchanged training loops under enable() follow eager, and their steps compile whole."""

import pytest
import torch
import training_loops

import dy2st

STEP_PARTS = "forward", "backward", "step", "zero_grad"


def in_both_ways(program):
    """Its log and its weights under enable() and in eager, and the exits that it took."""
    outcomes = []

    def run():
        torch.manual_seed(0)
        log, model = program()
        outcomes.append((log, model.state_dict(), torch.get_rng_state()))

    run()
    dy2st.reset()
    with dy2st.enable():
        _, _, exits = dy2st._core.observe(run)
    return outcomes[1], outcomes[0], exits


def count_breaks_in_steps(exits):
    return sum(
        times
        for kind, cause, stack, times in exits
        if kind in ("breaks", "eager_ops")
        and ("bad value" in cause or any(name in STEP_PARTS for _, _, name in stack))
    )


@pytest.mark.parametrize(
    "name",
    [
        "epochs",
        "accumulation",
        "moving_average",
        "adversarial",
        "mixed_precision",
        "by_hand",
        "until_it_is_good",
        "with_own_schedule",
        "small_distilbert",
    ],
)
def test_a_training_loop(name):
    got, want, exits = in_both_ways(getattr(training_loops, name))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)
    assert count_breaks_in_steps(exits) == 0 and dy2st.stats().runs >= 6
