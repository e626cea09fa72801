"""Eager is the oracle: helpers that run a program both ways and compare what they observed."""

import copy

import torch
from cases.run import difference

import dy2st


def attempt(function, *args, **kwargs):
    """The result, or the exception's type and message."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        return type(error), str(error)


def assert_same(got, want):
    found = difference(got, want)
    assert found is None, found


def assert_matches_eager(function, *calls, fullgraph=True):
    """Compare the results and the arguments' final states, and see that kernels ran.

    Each call is made twice, so that both a new and a cached segment run.
    """
    compiled = dy2st.compile(function, fullgraph=fullgraph)
    runs = dy2st.stats().runs
    for args in [*calls, *calls]:
        theirs, ours = copy.deepcopy(args), copy.deepcopy(args)
        torch.manual_seed(0)
        want = attempt(function, *theirs)
        torch.manual_seed(0)
        assert_same((attempt(compiled, *ours), ours), (want, theirs))
    assert dy2st.stats().runs > runs
