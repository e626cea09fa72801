"""Has dy2st take the CPU's tensors for a GPU's, and run its kernels on tests/emulator."""

import ctypes
import sys
import types
from pathlib import Path

import torch

from dy2st import _core

ROOT = Path(__file__).parents[2]
LIBRARY = ROOT / Path(sys.prefix).name.replace(".venv", "build") / "libemulator.so"
FIELDS = (
    "defers runs_kernels uses_nvrtc driver_version refuses_graphs refuses_sources refuses_products "
    "error compiles kernels launches graph_launches waits products biased_products half_products "
    "tf32_products live_objects last_stream"
)


class State(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in FIELDS.split()]


class Allocator:
    """It keeps what is released for the next request of that size, as torch's does."""

    def __init__(self):
        self.most_bytes = 1 << 32
        self.in_use, self._free = {}, {}

    def allocate(self, size, stream):
        if size > self.most_bytes:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size} bytes")
        free = self._free.setdefault(size, [])
        block = free.pop() if free else ctypes.create_string_buffer(size + 512)
        ctypes.memset(block, 0xA5, min(size + 512, 1 << 18))
        address = (ctypes.addressof(block) + 511) & -512
        self.in_use[address] = size, block
        return address

    def release(self, address):
        size, block = self.in_use.pop(address)
        self._free[size].append(block)


def start(library=LIBRARY):
    """The emulator's state, and the device's allocator."""
    allocator = Allocator()
    bindings = types.SimpleNamespace(
        current_device=lambda: 0,
        stream=lambda ordinal: 0x1000,
        allocate=allocator.allocate,
        release=allocator.release,
        precision=torch._C._get_fp32_precision_getter,
        empty_strided=torch._C._dynamo.guards._empty_strided_cpu,
        device=lambda ordinal: torch.device("cpu"),
        generator=lambda ordinal: torch.default_generator,
    )
    _core.emulate_cuda(str(library), bindings)
    get_state = ctypes.CDLL(str(LIBRARY)).emulator_state
    get_state.restype = ctypes.POINTER(State)
    state = get_state().contents
    state.defers = 0  # Eager reads the same memory, and knows of no stream.
    return state, allocator
