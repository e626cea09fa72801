"""A tracing JIT that makes unmodified PyTorch programs fast."""

import importlib
from types import ModuleType

from dy2st._compile import compile, skip
from dy2st._global_mode import disable, enable
from dy2st._report import CaptureError, Event, Report, Stats, explain, reset, stats

__all__ = [
    "CaptureError",
    "Event",
    "Report",
    "Stats",
    "compile",
    "disable",
    "enable",
    "explain",
    "reset",
    "skip",
    "stats",
]


def __getattr__(name: str) -> ModuleType:
    if name == "vertex":  # On demand, since it imports torch.
        return importlib.import_module("dy2st.vertex")
    raise AttributeError(f"module 'dy2st' has no attribute '{name}'")
