"""Runs a program eagerly and compiled, and finds the first difference."""

import contextlib
import contextvars
import gc
import pathlib
import sys
import warnings
from typing import NamedTuple

import torch

import dy2st

from .generator import KIND_OF
from .library import SHARED_CLASSES
from .observation import Observer

MODES = ("compile", "enable")
WORLD = pathlib.Path(__file__).with_name("world.py")
WORLD_CODE = compile(WORLD.read_text(), WORLD, "exec")
OBSERVED = ("log", *KIND_OF, "grid", "ts", "state")


class Verdict(NamedTuple):
    difference: str | None
    calls: int = 0
    compiled_calls: int = 0  # Those that ran a kernel.
    whole_calls: int = 0  # Those that ran a kernel, with no break and no eager op.


class Run:
    """One execution of a program. Each `check(*args)` in it calls `main` and notes the outcome."""

    def __init__(self, code, mode):
        self.mode = mode
        self.namespace = {"__name__": "program", "check": self.check, **SHARED_CLASSES}
        self.compiled = None
        self.observations = []
        self.compiled_calls = self.whole_calls = 0
        with torch.enable_grad(), self.predictable_finalizers():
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
        if self.mode == "compile":
            main = self.compiled = self.compiled or dy2st.compile(main)
        try:
            with dy2st.enable(threshold=1) if self.mode == "enable" else contextlib.nullcontext():
                return main(*args)
        except Exception as error:
            return error

    def check(self, *args):
        before = dy2st.stats()
        outcome = self.call_main(args)
        after = dy2st.stats()
        if after.runs > before.runs:
            self.compiled_calls += 1
            self.whole_calls += (after.breaks, after.eager_ops) == (before.breaks, before.eager_ops)

        state = {"outcome": outcome, "args": args, "grad mode": torch.is_grad_enabled()}
        state |= {name: self.namespace.get(name, "deleted") for name in OBSERVED}
        observer = Observer(self.namespace)
        self.observations.append({name: observer.describe(value) for name, value in state.items()})
        self.namespace["log"].clear()


def compare(source, mode):
    with warnings.catch_warnings(action="ignore"):
        code = compile(source, "<program>", "exec")
        eager = Run(code, "eager")
        dy2st.reset()
        ours = Run(code, mode)
    for call, (want, got) in enumerate(zip(eager.observations, ours.observations, strict=True)):
        for name in want:
            if got[name] != want[name]:
                return Verdict(f"call {call}, {name}:\n  eager {want[name]}\n  dy2st {got[name]}")
    return Verdict(None, len(ours.observations), ours.compiled_calls, ours.whole_calls)
