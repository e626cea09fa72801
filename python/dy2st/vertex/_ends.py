"""Moving rows between nodes and edges: the two operations that all graph programs come down to."""

import math

import torch
from torch import Tensor

from dy2st.vertex._checks import packed

_SHORT_FLOATS = (torch.float16, torch.bfloat16)


# The compiler has a row for each of these two functions, which uses the arguments after `index`.
# They are a graph::Grouping.
def spread_rows(
    input: Tensor,
    index: Tensor,
    starts: Tensor,
    counts: Tensor,
    order: Tensor,
    others: Tensor,
    sorted_others: Tensor,
) -> Tensor:
    return input.index_select(0, index.long())


def collect_rows(
    input: Tensor,
    reduce: str,
    index: Tensor,
    starts: Tensor,
    counts: Tensor,
    order: Tensor,
    others: Tensor,
    sorted_others: Tensor,
) -> Tensor:
    start = input.new_full((len(counts), *input.shape[1:]), identity(reduce, input.dtype))
    index = index.long()
    if reduce == "sum":
        return start.index_add_(0, index, input)
    return start.scatter_reduce_(0, by_row(index, input).expand_as(input), input, reduce)


def identity(reduce: str, dtype: torch.dtype) -> float:
    """What leaves any number as it is."""
    if reduce == "sum":
        return 0
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    most: int = 2 ** (8 * dtype.itemsize - dtype.is_signed) - 1
    return most if reduce == "amin" else -most - 1 if dtype.is_signed else 0


def by_row(vector: Tensor, like: Tensor) -> Tensor:
    """The vector, shaped to broadcast over the rows of `like`."""
    for _ in range(like.dim() - 1):
        vector = vector.unsqueeze(1)
    return vector


class Ends:
    """The node at one end of each edge, sorted. A batch also has one for each node's subgraph."""

    def __init__(self, index: Tensor, n_nodes: int, others: Tensor | None = None) -> None:
        self.index = index
        self.counts = torch.bincount(index, minlength=n_nodes)
        self.starts = self.counts.cumsum(0) - self.counts
        order = packed(index.argsort(stable=True), len(index))
        if others is None:
            others = sorted_others = index.new_zeros(()).expand_as(index)
        else:
            sorted_others = others.index_select(0, order)
        self._operands = (index, self.starts, self.counts, order, others, sorted_others)

    def copy_of_index(self) -> Tensor:
        """For users: the sorted forms would not follow a change to the index itself."""
        return self.index.to(torch.int64, copy=True)

    def spread(self, x: Tensor) -> Tensor:
        """Each edge's row of `x`."""
        if x.dtype in _SHORT_FLOATS:  # So that its gradient is summed in float32.
            return self.spread(x.float()).to(x.dtype)
        return spread_rows(x, *self._operands)

    def reduce(self, x: Tensor, how: str, keep: Tensor | None = None) -> Tensor:
        """Each node's "sum", "mean", "amin" or "amax" of its edges' rows, or 0 if it has none."""
        if x.dtype in _SHORT_FLOATS:
            return self.reduce(x.float(), how, keep).to(x.dtype)
        if x.dtype == torch.bool and how in ("amin", "amax"):
            return self.reduce(x.long(), how, keep).bool()
        if not (x.is_floating_point() or x.is_complex()) and how in ("sum", "mean"):
            x = x.long()
        step = "sum" if how == "mean" else how
        if keep is not None:
            x = torch.where(by_row(keep, x), x, identity(step, x.dtype))
        total = collect_rows(x, step, *self._operands)
        if how == "sum":
            return total
        counts = by_row(self.counts if keep is None else self.reduce(keep, "sum"), total)
        return total / counts.clamp(min=1) if how == "mean" else torch.where(counts > 0, total, 0)

    def softmax(self, x: Tensor) -> Tensor:
        powers = (x - self.spread(self.reduce(x.detach(), "amax"))).exp()
        return powers / self.spread(self.reduce(powers, "sum"))
