"""A tracing JIT that makes unmodified PyTorch programs fast."""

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
