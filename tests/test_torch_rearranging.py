"""Scatters, scans, order statistics and rearrangements, beyond the small samples of OpInfo."""

import pytest
import torch
from torch_oracle import LAYOUTS, NAN, check, check_calls, sample

import dy2st

# x is a matrix, y a vector of its row numbers with repeats, and z a matrix of them.
# fmt: off
SOURCES = [
    "x.scatter(0, z, x * 2)", "x.scatter_add(0, z, x)", "x.scatter_add_(0, z, x * 2)",
    "x.scatter_add(0, y[:, None].expand_as(x), x)",
    "x.scatter_reduce(0, z, x, 'mean', include_self=False)", "x.scatter_reduce(0, z, x, 'amin')",
    "x.index_add(0, y, x, alpha=2)", "x.index_copy(0, y, x)", "x.index_fill_(0, y - 1, 3)",
    "x.index_put((y,), x[0], True)", "x.index_put_((y, y % 2), x[:, 0] * 2, accumulate=True)",
    "x.put(z, x, True)", "x.take(-z)", "x.masked_scatter(x > 0, x * 2)",
    "x.take_along_dim(z, 0)", "F.one_hot(y)", "y.bincount(), y.bincount(x[:, 0], minlength=3)",
    "x.histc(37, -3, 4), x.histc()", "torch.bucketize(x.contiguous(), x[0] * 1)",
    "x.cummax(0), (x * 0.5).round().abs().cummin(1)", "x.tanh().cumprod(1)", "x.logcumsumexp(1)",
    "x.median(0), x[:3, :9].median()", "x.masked_fill(x > 3, NAN).nanmedian(1)", "x.kthvalue(2, 0)",
    "x.quantile(0.3, 1), x.quantile(torch.tensor([0, 0.5]), 0, True, interpolation='higher')",
    "x.diff(2), x.rot90(), x.roll(3), torch.fft.fftshift(x)", "x.diag(1), x.diag_embed(-1)",
    "torch.block_diag(x, x[0]), torch.dstack([x, x]), torch.column_stack([x, y])",
    "x.tensor_split(3), x.hsplit([1, 2]), x.ravel(), x + 1",
    "F.pad(x[None], (2, -1, 1, 1), 'circular'), F.pad(x[None], (-1, 2), 'reflect', 0.0)",
    "(x * 2).select_scatter(x[1], 0, -1), (x * 2).slice_scatter(x[1::2], 0, 1, None, 2)",
    "(x > 1).nonzero_static(size=9), (x * 2).as_strided((2, 3), (1, 2))",
]
# fmt: on


def arguments(rows, columns, layout="contiguous"):
    numbers = (sample((rows, columns), torch.int64, seed=1) * 7) % rows
    return sample((rows, columns), layout=layout), numbers[:, 0].clone(), numbers


@pytest.mark.parametrize("source", SOURCES)
def test_any_layout(source):
    for layout in LAYOUTS[:3]:
        check(source, *arguments(41, 70, layout))


@pytest.mark.parametrize("source", SOURCES)
def test_one_compile_serves_other_sizes(source):
    check_calls(source, [arguments(*shape) for shape in [(9, 13), (11, 15), (10, 14)]])


def test_rows_with_nan_are_searched_as_eager_does():
    rows = torch.tensor([1, NAN, 2, 0, 5, NAN])
    check("torch.searchsorted(x, y), torch.searchsorted(x, y, right=True)", rows, rows.flip(0))


def test_channels_last_is_kept():
    x = sample((2, 8, 4, 6), layout="channels_last")
    check("F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2), F.channel_shuffle(x, 2)", x)
    check("[F.pad(x, (1, 2, 1, 0), mode) for mode in ('reflect', 'replicate', 'circular')]", x)


def test_gcd_runs_inside_a_compiled_loop():
    def steps(x, y):
        while x.sum() < 10_000:
            x = x * 2 + x.gcd(y)
        return x

    check(steps, torch.tensor([3, 10, 0]), torch.tensor([42, 35, 6]))
    assert dy2st.stats().exits == 0
