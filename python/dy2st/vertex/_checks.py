"""The checks of what users give to a graph. Each names the argument that is wrong."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

Indices = Tensor | Sequence[int] | Any  # The last is for NumPy's arrays.


def checked_count(name: str, value: Any) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an int, not {type(value).__name__}")
    count = operator.index(value)
    if count < 0:
        raise ValueError(f"{name} must not be negative, but is {count}")
    return count


def as_tensor(values: Any) -> Tensor:
    # torch takes no array of NumPy's that is reversed, and warns of one that is read-only.
    return torch.as_tensor(values.copy() if hasattr(values, "__array_interface__") else values)


def packed(indices: Tensor, limit: int | None) -> Tensor:
    """A copy, in 32 bits if all numbers below the limit fit. They are most of a graph's memory."""
    dtype = torch.int32 if limit is not None and limit <= 2**31 else torch.int64
    return indices.to(dtype, memory_format=torch.contiguous_format, copy=True)


def checked_indices(name: str, values: Indices, limit: int | None, what: str) -> Tensor:
    """A copy of a vector of integers in [0, limit)."""
    try:
        given = as_tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{name} must be a vector of integers: {error}") from None
    is_integer = not (given.is_floating_point() or given.is_complex() or given.dtype == torch.bool)
    if not is_integer and not (isinstance(values, Sequence) and given.numel() == 0):
        raise TypeError(f"{name} must hold integers, not {given.dtype}")
    if given.dim() != 1:
        raise ValueError(f"{name} must be a vector, but has shape {list(given.shape)}")
    indices = given.long()
    is_outside = indices < 0 if limit is None else (indices < 0) | (indices >= limit)
    if is_outside.any():
        place = int(is_outside.nonzero()[0])
        bound = "" if limit is None else f" for {limit} {what}"
        raise IndexError(f"{name}[{place}] is {int(indices[place])}, which is out of range{bound}")
    return packed(indices, limit)


def checked_rows(name: str, x: Any, like: Tensor, what: str) -> Tensor:
    """`x`, which must have as many rows as `like`, on the same device."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(x).__name__}")
    if x.dim() == 0 or x.shape[0] != like.shape[0]:
        raise ValueError(
            f"{name} must have a row for each of the {like.shape[0]} {what}, "
            f"but has shape {list(x.shape)}"
        )
    if x.device != like.device:
        raise ValueError(f"{name} is on {x.device}, but the graph is on {like.device}")
    return x


def checked_edges(src: Indices, dst: Indices, n_nodes: int) -> tuple[Tensor, Tensor]:
    sources = checked_indices("src", src, n_nodes, "nodes")
    destinations = checked_indices("dst", dst, n_nodes, "nodes")
    return sources, checked_rows("dst", destinations, sources, "edges in src")


def check_shared(x: Tensor, rows: int) -> None:
    """Refuses to give each node or edge all of a tensor that seems to have a row for each."""
    if x.dim() > 1 and x.shape[0] == rows and rows > 1:
        raise ValueError(
            f"a tensor of shape {list(x.shape)} would be repeated whole for each of {rows} nodes "
            "or edges. To give each its own row, declare it with set_vertex_attr or set_edge_attr"
        )
