"""A slice of PyTorch's OpInfo database. `python -m tests.opinfo` runs it all."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from opinfo import gradients
from opinfo.comparison import Call, Manner, difference, eagerly, invoke, observe

SLICE = """
    add div.floor_rounding pow atan2 isclose clamp lgamma erfc special.ndtr nn.functional.celu
    sum nanmean aminmax median cumprod cummax logcumsumexp trapezoid bucketize bincount
    index_select take index_add index_put scatter_reduce.amax masked_scatter __getitem__
    diag_embed slice_scatter permute_copy hsplit dstack block_diag rot90 kron
    nn.functional.pad.circular nn.functional.pixel_shuffle full_like tril_indices hypot
""".split()
GRADIENT_SLICE = (
    "div.no_rounding_mode sinh max.reduction_with_dim index_add nn.functional.mse_loss".split()
)


@pytest.mark.parametrize(
    ("names", "options"),
    [(SLICE, []), (GRADIENT_SLICE, ["--gradients", "--dtypes", "float64"])],
    ids=["values", "gradients"],
)
def test_a_slice_is_covered_and_equals_eager(names, options):
    # In a process of its own, since importing the database changes torch's settings.
    done = subprocess.run(
        [sys.executable, "-m", "tests.opinfo", *names, "--most", "1", *options],
        cwd=Path(__file__).parent.parent,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert f" {len(names)}  covered\n" in done.stdout, done.stdout


@pytest.mark.parametrize(
    "wrong",
    [
        lambda x: x.clone() * (1 + 2e-6),
        lambda x: x.clone() + 0,
        lambda x: x.nan_to_num(),
        lambda x: x.contiguous(),
        lambda x: x.double(),
        lambda x: x.detach(),
        lambda x: x.mul_(1).clone(),
        lambda x: x.clone() + torch.rand(()).mul(0).neg(),
        lambda x: x[9],
    ],
    ids="value zero nan strides dtype aliasing version generator error".split(),
)
def test_the_comparison_sees_a_difference(wrong):
    x = torch.tensor([[-0.0, 1.0, 2.0], [float("nan"), 4.0, 5.0]]).t()
    call = Call(torch.clone, (x,), {})
    want, got = observe(invoke, call), observe(invoke, call._replace(function=wrong))
    assert not difference(call, want, want, Manner())
    assert difference(call, got, want, Manner())


@pytest.mark.parametrize(
    ("way", "wrong"),
    [
        (gradients.outside, lambda x: x.exp().detach() + (x - x.detach())),
        (gradients.inside, lambda x: x.exp().detach() + (x - x.detach())),
        (gradients.second, lambda x: x.exp().detach() * (1 + (x - x.detach()))),
        (gradients.saved, lambda x: x.exp().clone()),
    ],
    ids="outside inside second saved".split(),
)
def test_the_comparison_sees_another_gradient(way, wrong):
    call = Call(torch.exp, (torch.tensor([0.5, 2.0], requires_grad=True),), {})
    want, got = (observe(eagerly(way), call._replace(function=f)) for f in (torch.exp, wrong))
    assert not difference(call, want, want, Manner(way=way))
    assert difference(call, got, want, Manner(way=way))
