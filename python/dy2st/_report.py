"""What dy2st did: stats(), explain() and CaptureError."""

import collections
import functools
import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from dy2st import _core
from dy2st._compile import compile, compiled_part

Stack = list[tuple[str, int, str]]
_KINDS = ("breaks", "exits", "eager_ops", "library_calls")


class CaptureError(RuntimeError):
    """Under `fullgraph=True`, something would have run eagerly."""

    __module__ = "dy2st"


class Stats(NamedTuple):
    """Totals since the process began, or since reset()."""

    compiles: int
    runs: int
    breaks: int
    exits: int
    eager_ops: int
    library_calls: int
    compile_seconds: float


class Event(NamedTuple):
    """A place where compiled code stopped: the user's own line, and how often it did."""

    file: str
    line: int
    cause: str
    times: int = 1

    def __str__(self) -> str:
        repeats = f" ({self.times} times)" if self.times > 1 else ""
        return f"{self.file}:{self.line}: {self.cause}{repeats}"


class Report(NamedTuple):
    """What one call ran compiled, and what it did not."""

    result: Any
    graphs: list[str]
    kernels: list[str]
    breaks: list[Event]
    exits: list[Event]
    eager_ops: list[Event]
    library_calls: list[Event]

    def __str__(self) -> str:
        lines = [f"graphs: {len(self.graphs)}", f"kernels: {len(self.kernels)}"]
        for name in _KINDS:
            events = getattr(self, name)
            lines.append(f"{name.replace('_', ' ')}: {sum(event.times for event in events)}")
            lines += [f"  {event}" for event in events]
        return "\n".join(lines)


def stats() -> Stats:
    """Count the compiles, and the compiled runs and exits from them as they were executed."""
    return Stats(**_core.totals())


def reset() -> None:
    """Drop all compiled code, and zero the totals."""
    _core.reset()


def explain(target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Run the call once, compiled, and report what happened."""
    compiled = compiled_part(target) or compile(target)
    result, runs, exits = _core.observe(functools.partial(compiled, *args, **kwargs))
    events: dict[str, list[Event]] = {kind: [] for kind in _KINDS}
    counts: collections.Counter[tuple[str, Event]] = collections.Counter()
    for kind, cause, stack, times in exits:
        counts[kind, _event(cause, stack)] += times
    for (kind, event), times in counts.items():
        events[kind].append(event._replace(times=times))
    graphs = [graph for graph, _ in runs]
    kernels = [kernel for _, kernels in runs for kernel in kernels]
    return Report(result, graphs, kernels, **events)


def capture_error(cause: str, stack: Stack) -> CaptureError:
    """Called by the runtime."""
    event = _event(cause, stack)
    lines = [f"{event.file}:{event.line}: cannot compile with fullgraph=True: {cause}"]
    lines += [f"  {file}:{line} in {function}" for file, line, function in stack]
    return CaptureError("\n".join(lines))


def _event(cause: str, stack: Stack) -> Event:
    """Blame the innermost line that is not a library's, in the trace or else in its callers."""
    places = [(file, line) for file, line, _ in reversed(stack)]
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        places.append((frame.f_code.co_filename, frame.f_lineno))
    return Event(*next((place for place in places if _is_users(place[0])), places[0]), cause)


def _is_users(file: str) -> bool:
    libraries = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(__file__) + os.sep)
    installed = {"site-packages", "dist-packages"} & set(file.split(os.sep))
    return not installed and not file.startswith((*libraries, "<frozen"))
