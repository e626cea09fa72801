"""Narrow, shallow versions of the benchmark's architectures compile whole and match eager."""

import inspect
from collections.abc import Mapping

import pytest
import torch
from transformers import Cache

import dy2st
from bench.workloads import architectures

NAMES = [name for name, _ in inspect.getmembers(architectures, inspect.isfunction)]
# torchvision's non-maximum suppression is an operator of its own, which runs eagerly.
PARTLY_EAGER = {"ssdlite"}


def tensors(result):
    if isinstance(result, torch.Tensor):
        return [result]
    if isinstance(result, Mapping):
        return tensors(list(result.values()))
    is_container = isinstance(result, tuple | list | Cache)
    return [tensor for item in result for tensor in tensors(item)] if is_container else []


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("_")])
@torch.no_grad()
def test_architecture(name):
    torch.manual_seed(0)
    model, [call], run = getattr(architectures, name)(tiny=True)
    want = run(model, *call)
    dy2st.reset()
    got = run(dy2st.compile(model, fullgraph=name not in PARTLY_EAGER), *call)

    assert type(got) is type(want) and tensors(want)
    for ours, theirs in zip(tensors(got), tensors(want), strict=True):
        scale = theirs.abs().max().item() if theirs.is_floating_point() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * scale, check_stride=True)
    stats = dy2st.stats()
    assert stats.runs > 0
    assert name in PARTLY_EAGER or stats.breaks == stats.eager_ops == 0
    assert name in PARTLY_EAGER or name == "mixtral" or stats.library_calls == 0  # It sorts.
