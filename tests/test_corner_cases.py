"""Every program in corner_cases.py gives eager's observations."""

import corner_cases
import pytest
from support import assert_same, attempt

import dy2st

CASES = [case for name, case in vars(corner_cases).items() if name.startswith("case_")]


def after_a_kernel(function):
    """Compile `function` into a trace that has tensor work, even if it is refused at once."""
    compiled = dy2st.compile(lambda *args: (corner_cases.X * 2, function(*args)))
    return lambda *args: compiled(*args)[1]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_case(case):
    runs = dy2st.stats().runs
    assert_same(attempt(case, after_a_kernel), attempt(case, lambda function: function))
    assert dy2st.stats().runs > runs
