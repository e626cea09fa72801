"""The programs of the other tests, with their tensors on the device."""

import flow_programs
import pytest
import torch
from cases import run
from support import assert_matches_eager
from test_cases import CASES

import dy2st

# A bad index fails an assertion on the device, after which the process cannot use it.
TRAPPING = "bad_index_value", "unused_result_still_raises", "traceback_names_user_frames"
SAFE_CASES = [
    name
    for name in CASES
    if not name.startswith("numpy") and not any(word in name for word in TRAPPING)
]
LOOPS = ["accumulation", "moving_average", "adversarial", "by_hand", "until_it_is_good", "epochs"]


def some(names, step):
    """The emulator is slow, and a GPU takes them all."""
    return list(names)[:: 1 if torch.cuda.is_available() else step]


def unless_eager_fails(program, *args):
    try:
        return program(*args)
    except (TypeError, RuntimeError) as error:
        if not torch.cuda.is_available():
            raise
        torch.cuda.synchronize()  # A device that has failed is no reason to skip.
        pytest.skip(f"it needs the CPU: {error}")


@pytest.mark.parametrize("name", some(SAFE_CASES, 4))
def test_case(name):
    want = unless_eager_fails(run.observe, CASES[name], lambda f: f)
    assert run.difference(run.observe(CASES[name], dy2st.compile), want) is None
    if dy2st.stats().runs == 0:
        pytest.skip("it ran eagerly")


@pytest.mark.parametrize("name", some(flow_programs.PROGRAMS, 6))
@torch.no_grad()
def test_control_flow(name):
    function, calls = flow_programs.PROGRAMS[name]
    moved = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda x: x.to(torch.get_default_device()), calls
    )
    unless_eager_fails(
        function, *torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, moved[0])
    )
    assert_matches_eager(function, *moved, fullgraph=False)


@pytest.mark.parametrize("name", some(LOOPS, 3))
def test_training_loop(name, monkeypatch):
    pytest.importorskip("transformers")  # A borrowed machine may lack it.
    import training_loops
    from test_training_loops import in_both_ways

    # A loader shuffles with a generator of the CPU's, which fails under another default device.
    monkeypatch.setattr(training_loops, "loader", batches)
    got, want, _ = in_both_ways(getattr(training_loops, name))
    torch.testing.assert_close(got, want, rtol=1e-4, atol=1e-5)
    assert dy2st.stats().runs >= 6


def batches(size=40):
    return list(zip(torch.randn(size, 6).split(8), torch.randint(3, (size,)).split(8), strict=True))
