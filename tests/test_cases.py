"""Every program in cases/ gives eager's observations, through compile() and under enable()."""

from pathlib import Path

import pytest
from cases import run

import dy2st

CASES = dict(
    case
    for path in sorted(Path(run.__file__).parent.glob("*.py"))
    if path.name != "run.py"
    for case in run.cases_in(str(path))
)

# These give eager's results, but run no kernel of ours yet.
EAGER_CASES = {
    "aliasing.py:case_in_place_metadata_change": "t_ and unsqueeze_ are eager ops",
    "python_features.py:case_jitted_generator_function": "a generator's own frame stays eager",
}


@pytest.mark.parametrize("mode", ["compile", "global"])
@pytest.mark.parametrize("name", CASES)
def test_case(name, mode):
    want = run.observe(CASES[name], lambda f: f)
    dy2st.reset()
    if mode == "compile":
        got = run.observe(CASES[name], dy2st.compile)
    else:
        with dy2st.enable(threshold=1):
            got = run.observe(CASES[name], lambda f: f)
    runs = dy2st.stats().runs
    assert run.difference(got, want) is None
    assert runs > 0 or name in EAGER_CASES
