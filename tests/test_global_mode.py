"""enable() and `python -m dy2st` on top of whole programs, each in a process of its own."""

import subprocess
import sys
import textwrap

import pytest

PRELUDE = "import torch, dy2st\ndef affine(x): return x * 2 + 1\n"


@pytest.fixture
def run(tmp_path):
    def run(source, *args, launcher=(), stdin=""):
        script = tmp_path / "script.py"
        script.write_text(textwrap.dedent(source))
        command = [sys.executable, *launcher, str(script), *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=60)

    return run


PROGRAMS = {
    "asyncio": """
        import asyncio
        async def task(i):
            await asyncio.sleep(0)
            return affine(torch.tensor(i)).item()
        async def main(): return await asyncio.gather(*map(task, range(4)))
        dy2st.enable()
        assert asyncio.run(main()) == [1, 3, 5, 7] and dy2st.stats().runs == 3
        """,
    "forked workers": """
        def heavy(x): return (x @ x).relu().sum() + 1
        class Data(torch.utils.data.Dataset):
            def __len__(self): return 4
            def __getitem__(self, i): return heavy(torch.eye(400) * i), dy2st.stats().runs
        dy2st.enable(threshold=1)
        heavy(torch.eye(400))
        loader = torch.utils.data.DataLoader(Data(), num_workers=2, multiprocessing_context="fork")
        values, runs = zip(*loader)
        assert [v.item() for v in values] == [1, 401, 1601, 3601] and min(runs) > 1
        """,
    "a break before the first array": """
        import numpy as np
        def simulate(n):
            print("starting")
            return (np.arange(n) * 2.0).sum()
        dy2st.enable(threshold=1)
        assert simulate(10) == 90 and dy2st.stats().runs == 1
        """,
    "a name of NumPy's that is rebound before its first use": """
        import numpy as np
        dy2st.compile(lambda x: x + 1)(np.ones(2))
        root, original, np.sqrt = dy2st.compile(lambda x: np.sqrt(x)), np.sqrt, np.emath.sqrt
        assert root(-np.ones(2)).tolist() == [1j, 1j]
        np.sqrt = original
        assert dy2st.compile(lambda x: np.sqrt(x), fullgraph=True)(np.ones(1)) == 1
        """,
    "a perf map": """
        import os, pathlib, subprocess, sys
        source = "import os, dy2st, numpy; dy2st.compile(numpy.exp)(numpy.ones(9))"
        source += "; print(os.getpid())"
        env = os.environ | {"DY2ST_LOG": "perf"}
        pid = int(subprocess.check_output([sys.executable, "-c", source], env=env))
        path = pathlib.Path(f"/tmp/perf-{pid}.map")
        names = [line.split(" ", 2)[2] for line in path.read_text().splitlines()]
        path.unlink()
        assert "dy2st: f64[9] exp" in names, names
        """,
    "interrupt": """
        import signal
        def spin(x):
            while x.sum() > -1: x = x * 0 + 1
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        dy2st.enable()
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try: spin(torch.ones(1))
        except KeyboardInterrupt: pass
        assert dy2st.stats().runs > 0
        """,
    "a flag that another thread sets": """
        import threading
        stop = []
        def spin(x):
            while x.sum() > -1 and not stop: x = x * 0 + 1
        dy2st.enable()
        threading.Timer(0.2, stop.append, [1]).start()
        spin(torch.ones(1))
        assert dy2st.stats().runs > 0
        """,
    "exit with a thread at a break": """
        import threading, time
        def work(x):
            y = x + 1
            time.sleep(0.001)
            return y
        def forever(x):
            while True: work(x)
        dy2st.enable()
        threading.Thread(target=forever, args=[torch.ones(3)], daemon=True).start()
        while dy2st.stats().runs < 3: time.sleep(0.01)
        """,
    "torch.compile": """
        dy2st.enable(threshold=1)
        theirs = torch.compile(lambda x: affine(x).sin(), backend="eager")
        def both(x): return theirs(x + 1) * 2
        x = torch.arange(3.0)
        results = [both(x), both(x), dy2st.compile(both)(x)]
        dy2st.disable()
        for got in results: torch.testing.assert_close(got, (x * 2 + 3).sin() * 2)
        assert dy2st.stats().runs >= 6
        """,
    "skip": """
        def outer(x): return affine(x) + 1
        dy2st.enable(threshold=1)
        outer(torch.ones(1))
        assert dy2st.skip(affine) is affine and dy2st.stats().runs == 1
        affine(torch.ones(1))
        assert dy2st.stats().runs == 1
        assert outer(torch.ones(1)).item() == 4 and dy2st.stats()[1:3] == (2, 1)
        """,
    "an optimizer beside an accelerator": """
        torch.accelerator.is_available = lambda: True
        torch._C._accelerator_getDeviceIndex = lambda: 0
        torch._C._accelerator_getStream = lambda device: torch.Stream(device="cpu")
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.Adam([weight], lr=0.5)
        def step():
            weight.sum().backward()
            optimizer.step()
        dy2st.compile(step, fullgraph=True)()
        torch.testing.assert_close(weight.detach(), torch.full((2,), 0.5))
        stream = dy2st.compile(lambda: (weight + 1, torch.accelerator.current_stream()))()[1]
        assert stream == torch.Stream(device="cpu")
        """,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(run, name):
    finished = run(PRELUDE + textwrap.dedent(PROGRAMS[name]))
    assert finished.returncode == 0, finished.stderr


def test_a_breakpoint_stops_where_it_does_eagerly(run):
    source = """
        import sys, torch, dy2st
        def inner(y):
            z = y * 2
            breakpoint()
            return z + 1
        def outer(x):
            shifted = x + 1
            return inner(shifted)
        print((dy2st.compile(outer) if sys.argv[1:] else outer)(torch.ones(1)))
        print(dy2st.stats().runs, file=sys.stderr)
        """
    commands = "p z\nz = z * 10\nnext\nup\np shifted\ncontinue\n"
    eager, compiled = run(source, stdin=commands), run(source, "compile", stdin=commands)
    assert compiled.stdout == eager.stdout and "tensor([4.])" in eager.stdout
    assert compiled.stderr == "1\n"


def test_the_command_line_compiles_a_modules_loops(run):
    source = '''
        """The docstring."""
        from __future__ import annotations
        import sys, torch, dy2st
        x = torch.zeros(2)
        for step in range(50):
            x = x + step
        "not the docstring"
        def later(a: undefined): pass
        if __name__ == "__main__":
            class Made: pass
            while x.sum() > 100:
                x = x / 2
                print(x.tolist())
        print(__doc__, __file__, sys.argv, sys.path[0], Made.__module__, step, x)
        print(dy2st.stats().runs, file=sys.stderr)
        sys.exit(3)
        '''
    eager, compiled = (run(source, "-x", "y", launcher=how) for how in ([], ["-m", "dy2st"]))
    assert (compiled.returncode, compiled.stdout) == (3, eager.stdout)
    assert int(compiled.stderr) > 5


@pytest.mark.parametrize(
    "source",
    [
        "import torch\nfor i in range(3):\n    x = torch.ones(2)[i] + 1\n",
        "print(1)\ndef broken(:\n",
    ],
)
def test_the_command_line_reports_errors_as_python_does(run, source):
    eager, compiled = run(source), run(source, launcher=["-m", "dy2st"])
    assert (compiled.returncode, compiled.stdout, compiled.stderr) == (1, "", eager.stderr)


def test_the_command_line_names_a_missing_script():
    command = [sys.executable, "-m", "dy2st", "missing.py"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 2 and "missing.py" in finished.stderr
