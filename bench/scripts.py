"""Runs one program as a script, under `python` and then under `python -m dy2st`."""

import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.contest import mismatch
from bench.worker import Failure, variables_with

HERE = Path(__file__).parent
LAUNCHERS = {"eager": [], "dy2st.script": ["-m", "dy2st"]}


def script_contest(program, settings, progress):
    """What `bench.contest.contest` returns."""
    results, expected = {}, None
    for name, launcher in LAUNCHERS.items():
        progress(name)
        try:
            figures, arrays = _run(launcher, program, settings)
            if name == "eager":
                expected = arrays
            elif expected is None:
                raise Failure("eager failed")
            elif difference := mismatch(arrays, expected):
                raise Failure(f"wrong result: {difference}")
        except Failure as failure:
            results[name] = {"error": str(failure)}
            continue
        results[name] = figures | {"seconds": statistics.median(figures["rounds"])}
        results[name]["ratio"] = results["eager"]["seconds"] / results[name]["seconds"]
    return results


def _run(launcher, program, settings):
    path = os.pathsep.join([str(HERE.parent), *sys.path])
    variables = variables_with(settings.environment() | {"PYTHONPATH": path})
    with tempfile.NamedTemporaryFile() as output:
        order = (program, *settings.variant()), settings.rounds, settings.round_seconds, output.name
        # -P keeps this folder's modules from hiding others of the same name.
        command = [sys.executable, "-P", *launcher, HERE / "script.py", json.dumps(order)]
        limit = settings.compile_limit + settings.rounds * settings.round_seconds
        try:
            run = subprocess.run(command, env=variables, capture_output=True, timeout=limit)
        except subprocess.TimeoutExpired:
            raise Failure(f"not finished after {limit:g} s") from None
        if run.returncode:
            last_line = run.stderr.decode().strip().rpartition("\n")[2]
            raise Failure(f"ended with status {run.returncode}: {last_line}")
        return pickle.load(output)
