"""enable() and disable()."""

import atexit
from contextlib import AbstractContextManager

from dy2st import _core


class _Restore(AbstractContextManager[None]):
    """On leaving a `with` block, puts back the mode that enable() found."""

    def __init__(self, threshold: int) -> None:
        self._threshold = threshold

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _core.set_threshold(self._threshold)


def enable(threshold: int = 2) -> AbstractContextManager[None]:
    """Compile every hot function that does tensor work, in all threads.

    A function is hot on its `threshold`th call, or on its first if it has a loop. Functions that
    are running already, such as the caller, stay eager.
    """
    if not isinstance(threshold, int) or isinstance(threshold, bool):
        raise TypeError(f"threshold must be an int, not {type(threshold).__name__}")
    if not 1 <= threshold < 2**63:
        raise ValueError(f"threshold must be at least 1 and below 2**63, not {threshold}")
    restore = _Restore(_core.threshold())
    if not _core.set_threshold(threshold):
        raise RuntimeError("another tool's frame hook is active, such as torch.compile's")
    return restore


def disable() -> None:
    """Undo enable(). What was made with compile() stays compiled."""
    _core.set_threshold(0)


atexit.register(disable)
