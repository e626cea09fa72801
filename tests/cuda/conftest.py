"""These tests run on the GPU if there is one, and otherwise on its emulation."""

import os
import sys
import types
from pathlib import Path

import pytest
import torch

import dy2st

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ["DY2ST_CUDA"] = "1"


@pytest.fixture(scope="session", autouse=True)
def device(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    if torch.cuda.is_available():
        torch.set_default_device("cuda")
        torch.backends.cudnn.allow_tf32 = False  # It is beyond the comparisons' tolerance.
        return None
    import emulation

    state, allocator = emulation.start()
    return types.SimpleNamespace(state=state, allocator=allocator)


@pytest.fixture
def emulator(device):
    if device is None:
        pytest.skip("it looks inside the emulator")
    settings, most_bytes = bytes(device.state), device.allocator.most_bytes
    yield device
    before = type(device.state).from_buffer_copy(settings)
    for name in ("runs_kernels", "uses_nvrtc", "driver_version", "refuses_sources"):
        setattr(device.state, name, getattr(before, name))
    device.allocator.most_bytes = most_bytes


@pytest.fixture(autouse=True)
def fresh_start(device):
    dy2st.reset()
    yield
    if device is not None:
        assert device.state.error == 0 and not device.allocator.in_use
