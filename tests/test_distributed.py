"""torch's distributed engines around compiled code, in two processes that talk over loopback."""

import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("distributed_programs.py")
ENGINES = ["data_parallel", "fully_sharded", "pipelined"]
NAMES = [f"{engine}-{way}" for engine in ENGINES for way in ("module", "step", "enable")]


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """One pair of processes runs all the programs, since starting is most of the cost."""
    folder = tmp_path_factory.mktemp("distributed")
    pair = [subprocess.Popen([sys.executable, SCRIPT, str(rank), folder]) for rank in range(2)]
    try:
        assert [process.wait(timeout=300) for process in pair] == [0, 0]
    finally:
        for process in pair:
            process.kill()
            process.wait()
    return folder


@pytest.mark.parametrize("name", [*NAMES, "overlap"])
def test_in_two_processes(outcomes, name):
    for rank in range(2):
        outcome = (outcomes / f"{name}.{rank}").read_text()
        assert outcome == "passed", outcome
