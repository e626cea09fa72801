"""NVRTC accepts the kernels of the benchmark programs, at their usual sizes. None of them runs."""

import importlib

import pytest
import torch

import dy2st
from bench.__main__ import all_programs

SETS = "small realtime control fields fusion bulk models networks training learning".split()


@pytest.mark.parametrize("program", [p for p in all_programs("usual") if p.split(".")[0] in SETS])
def test_kernels_compile(program, emulator):
    set_name, name = program.split(".")
    module = importlib.import_module(f"bench.workloads.{set_name}")
    fn, calls, *driver = getattr(module, name)()
    emulator.state.runs_kernels, emulator.state.uses_nvrtc = 0, 1
    kernels = emulator.state.kernels
    compiled = dy2st.compile(fn)

    def call_twice():  # The second has symbolic sizes, or an optimizer's state.
        for args in (calls * 2)[:2]:
            driver[0](compiled, *args) if driver else compiled(*args)

    with torch.set_grad_enabled(getattr(module, "GRAD", False)):
        _, _, exits = dy2st._core.observe(call_twice)
    assert [cause for _, cause, *_ in exits if "NVRTC" in cause or "error in" in cause] == []
    assert emulator.state.kernels > kernels
