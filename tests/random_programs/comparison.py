"""Runs a program eagerly and compiled, and finds the first difference."""

import collections
import contextlib
import contextvars
import functools
import gc
import os
import pathlib
import re
import sys
import tempfile
import time
import warnings
from typing import NamedTuple

import torch

import dy2st
from dy2st import _core

from .generator import KIND_OF
from .library import SHARED_CLASSES
from .observation import Observer

MODES = ("compile", "enable", "dynamic")
# The test switches for each way to run control flow. The first is the usual one.
WAYS = {"converted": {}, "exiting": {"converts": False}, "pausing": {"pauses_always": True}}
control_nodes_in = functools.lru_cache(re.compile(r"\b(?:Loop|If|Cond)\b").findall)
WORLD = pathlib.Path(__file__).with_name("world.py")
WORLD_CODE = compile(WORLD.read_text(), WORLD, "exec")
OBSERVED = ("log", *KIND_OF, "grid", "state")


class Verdict(NamedTuple):
    difference: str | None
    way: str = "converted"  # In which it differs.
    counts: collections.Counter = collections.Counter()  # As Run has them, for the usual way.
    causes: frozenset = frozenset()


class Run:
    """One execution of a program.

    Each `check()` in it calls `main` on the globals that its parameters name, and notes the result.
    """

    def __init__(self, code, mode):
        self.mode = mode
        self.namespace = {"__name__": "program", "check": self.check, **SHARED_CLASSES}
        self.compiled = None
        self.observations = []
        self.counts = collections.Counter()  # Of the calls, and of those that had each property.
        self.causes = set()  # Of the exits from compiled code.
        with torch.enable_grad(), self.predictable_finalizers():
            torch.default_generator.manual_seed(0)
            exec(WORLD_CODE, self.namespace)
            contextvars.Context().run(exec, code, self.namespace)

    @contextlib.contextmanager
    def predictable_finalizers(self):
        """A generator's `finally` block must not run whenever the collector happens to."""
        hook = sys.unraisablehook
        sys.unraisablehook = lambda event: self.namespace["log"].append(event.exc_type)
        gc.disable()
        try:
            yield
        finally:
            sys.unraisablehook = lambda event: None
            self.namespace.clear()
            gc.collect(0)
            gc.enable()
            sys.unraisablehook = hook

    def call_main(self, args):
        main = self.namespace["main"]
        if self.mode in ("compile", "dynamic"):
            dynamic = True if self.mode == "dynamic" else None
            main = self.compiled = self.compiled or dy2st.compile(main, dynamic=dynamic)
        try:
            with dy2st.enable(threshold=1) if self.mode == "enable" else contextlib.nullcontext():
                return main(*args)
        except Exception as error:
            return error

    def check(self):
        code = self.namespace["main"].__code__
        args = [self.namespace.get(name) for name in code.co_varnames[: code.co_argcount]]
        outcome, runs, exits = _core.observe(functools.partial(self.call_main, args))
        self.counts["calls"] += 1
        self.counts["raised"] += isinstance(outcome, Exception)
        self.counts["compiled"] += bool(runs)
        self.counts["unbroken"] += bool(runs) and all(kind == "exits" for kind, *_ in exits)
        self.counts["whole"] += bool(runs) and not exits
        self.counts.update({node for graph, _ in runs for node in control_nodes_in(graph)})
        self.causes.update(cause for _, cause, *_ in exits)

        state = {"outcome": outcome, "args": args, "grad mode": torch.is_grad_enabled()}
        state["next random number"] = torch.randint(1000, ())
        state |= {name: self.namespace.get(name, "deleted") for name in OBSERVED}
        observer = Observer(self.namespace)
        self.observations.append({name: observer.describe(value) for name, value in state.items()})
        self.namespace["log"].clear()


@contextlib.contextmanager
def captured_log():
    with tempfile.TemporaryFile("w+") as file, open(os.dup(2), "w") as original:
        os.dup2(file.fileno(), 2)
        try:
            yield file
        finally:
            os.dup2(original.fileno(), 2)


def run_compiled(code, mode, way):
    dy2st.reset()
    _core.set_test_switches(**WAYS[way])
    try:
        with captured_log() as log:
            began = time.process_time()
            run = Run(code, mode)
            run.counts["seconds"] = time.process_time() - began
            # A recording that was given up and begun again shows only under DY2ST_LOG=breaks.
            log.seek(0)
            run.causes.update(line.strip() for line in log if line.startswith("not converted"))
        return run
    finally:
        _core.set_test_switches()


def first_difference(eager, ours):
    """Its first line says of what sort it is."""
    for call, (want, got) in enumerate(zip(eager.observations, ours.observations, strict=True)):
        for name in want:
            if got[name] != want[name]:
                return f"differs\ncall {call}, {name}:\n  eager {want[name]}\n  dy2st {got[name]}"
    # An internal error gives the right answer, since the call goes on eagerly.
    errors = (re.search("an error in dy2st.*", cause) for cause in sorted(ours.causes))
    return next((error[0] for error in errors if error), None)


def compare(source, mode, ways=tuple(WAYS)):
    with warnings.catch_warnings(action="ignore"):
        code = compile(source, "<program>", "exec")
        eager, first = Run(code, "eager"), None
        for way in ways:
            # A way that would change nothing is left out.
            nodes = ("Loop",) if way == "pausing" else ("Loop", "If", "Cond")
            if first and not any(first.counts[node] for node in nodes):
                continue
            ours = run_compiled(code, mode, way)
            first = first or ours
            if difference := first_difference(eager, ours):
                return Verdict(difference, way)
    first = first or eager
    return Verdict(None, counts=first.counts, causes=frozenset(first.causes))
