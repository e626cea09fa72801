"""Branches and loops that tensors decide: compiled whole, by value exits, and with side exits."""

import contextlib
import logging
import math
import os
import signal
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from flow_programs import PROGRAMS
from support import assert_matches_eager, assert_same

import dy2st
from bench.workloads import control
from dy2st import _core


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    with torch.no_grad():
        yield
    _core.set_test_switches()


def graph_of(function, *args):
    return "\n".join(dy2st.explain(function, *args).graphs)


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiles_whole(name):
    function, calls = PROGRAMS[name]
    assert_matches_eager(function, *calls)
    stats = dy2st.stats()
    assert (stats.runs, stats.exits, stats.breaks) == (2 * len(calls), 0, 0)
    assert stats.compiles <= 4


@pytest.mark.parametrize("switch", [{"converts": False}, {"pauses_always": True}], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_exits_give_the_same_answer(name, switch):
    _core.set_test_switches(**switch)
    function, calls = PROGRAMS[name]
    assert_matches_eager(function, *calls, fullgraph=False)


@pytest.mark.parametrize(
    "name", ["lstm_loop", "conjugate_gradient", "adaptive_ode", "greedy_decode", "viterbi"]
)
def test_the_benchmarks_compile_whole(name):
    torch.manual_seed(0)
    function, calls = getattr(control, name)()
    fast = dy2st.compile(function, fullgraph=True)
    for args in calls:
        torch.testing.assert_close(fast(*args), function(*args), rtol=1e-4, atol=1e-5)
    assert dy2st.stats()[1:5] == (len(calls), 0, 0, 0)


def test_a_branch_that_is_not_taken_does_nothing(capsys):
    def f(x, log):
        if x.sum() > 0:
            print("positive")
            log["seen"] = True
            x = x + torch.rand(2)
        elif x.sum() < -5:
            raise ValueError("too low")
        return x * 2

    assert_same(dy2st.compile(f)(-torch.ones(2), log := {}), torch.full((2,), -2.0))
    assert not log and capsys.readouterr().out == "" and dy2st.stats()[1:5] == (1, 0, 0, 0)
    calls = [(torch.full((2,), value), {}) for value in (-1.0, 1.0, -9.0)]
    assert_matches_eager(f, *calls, fullgraph=False)
    assert capsys.readouterr().out == "positive\n" * 4


def test_fullgraph_reports_a_break_when_its_branch_is_taken():
    @dy2st.compile(fullgraph=True)
    def f(x):
        if x.sum() > 0:
            print("positive")
        return x + 1

    assert_same(f(-torch.ones(1)), torch.zeros(1))
    with pytest.raises(dy2st.CaptureError, match="print"):
        f(torch.ones(1))


def test_an_error_in_a_loop_leaves_eagers_state():
    def f(x, log):
        while x.sum() < 100:
            x += 1
            log.append(x.sum())
            assert x[0] != 7, "seven"
        return x

    calls = [(torch.tensor([0.0, 1.0]), []), (torch.tensor([8.0, 1.0]), [])]
    assert_matches_eager(f, *calls, fullgraph=False)


def test_a_loop_goes_on_compiled_after_a_print(capsys):
    def f(x, steps):
        for step in range(steps):
            x = x + 1
            if step % 100 == 0:
                print(f"step {step}: {x.sum().item():.1f}")
        return x

    want = f(torch.zeros(2), 1000), capsys.readouterr().out
    assert_same((dy2st.compile(f)(torch.zeros(2), 1000), capsys.readouterr().out), want)
    stats = dy2st.stats()
    assert (stats.breaks, stats.exits) == (10, 0) and stats.runs <= 11 and stats.compiles <= 3


def test_a_loop_goes_on_compiled_with_its_list_after_a_break():
    def f(x):
        states = [x]
        while len(states) < 200 and states[-1].sum() < 1000:
            states.append(states[-1] + 1)
            if len(states) % 50 == 0:
                print(end="")
        return states

    assert_same(dy2st.compile(f)(torch.zeros(2)), f(torch.zeros(2)))
    assert dy2st.stats().runs <= 5 and dy2st.stats().exits == 0


def test_seeding_and_logging_do_not_end_compilation(caplog):
    def f(x):
        torch.manual_seed(0)
        for step in range(300):
            x = x + 1
            if step % 100 == 50:
                logging.getLogger("loop").warning("step %d", step)
        return x

    report = dy2st.explain(f, torch.zeros(1))
    assert report.result.item() == 300 and sum("Loop" in graph for graph in report.graphs) == 4
    assert [(record.funcName, record.args) for record in caplog.records][1] == ("f", (150,))


def test_a_side_exit_shows_the_loops_locals():
    def look():
        return dict(sys._getframe(1).f_locals, seen=None)

    def f(x):
        seen = []
        while x.sum() < 20:
            doubled = x * 2
            if x[0] == 4:
                seen.append(look())
            later = doubled - x
            x = later + 1
        return seen

    assert_matches_eager(f, (torch.zeros(2),), fullgraph=False)


def test_the_graph_does_not_grow_with_the_trips():
    def f(x, steps):
        for _ in range(steps):
            x = x * 0.5 + 1
        return x

    short, long = (graph_of(f, torch.ones(4), steps) for steps in (100, 10_000))
    assert "Loop" in short and len(short.splitlines()) == len(long.splitlines())
    assert "Loop" not in graph_of(f, torch.ones(4), 5)


def test_a_loop_that_needs_its_counter_is_unrolled():
    layers = [torch.nn.Linear(2, 2) for _ in range(50)]

    def f(x):
        for i in range(len(layers)):
            x = layers[i](x).tanh() + x
        return x

    assert_matches_eager(f, (torch.ones(2),))
    assert dy2st.stats().exits == 0


def test_an_abandoned_trip_leaves_no_check_behind():
    def f(x, boxes):
        for row in x:
            boxes[0] = boxes[0][::1]
            row - x.sum().item()

    dy2st.compile(f, dynamic=True, fullgraph=True)(torch.ones(5), [[1]])
    assert dy2st.stats()[1:4] == (1, 0, 0)


def test_explain_says_why_a_loop_is_not_whole():
    def f(x):
        history = []
        while x.sum() < 5:
            x = x + 1
            history.append({"x": x})
        return history

    report = dy2st.explain(f, torch.zeros(1))
    assert_same(report.result, f(torch.zeros(1)))
    assert report.graphs and not report.breaks
    assert any("not all alike" in event.cause for event in report.exits)


def test_an_int_that_outgrows_64_bits_is_pythons():
    def f(x):
        n = 1
        while x.sum() < 90:
            x, n = x + 1, n * 3
        return n

    fast = dy2st.compile(f)
    assert [fast(torch.zeros(1)) for _ in range(8)] == [3**90] * 8
    assert "failing its checks" in dy2st.explain(fast, torch.zeros(1)).exits[0].cause


def test_code_with_no_source_is_converted():
    scope = {}
    exec("def f(x):\n while x.sum() < 9: x = x + 1\n return x", scope)
    assert "Loop" in graph_of(scope["f"], torch.zeros(2))


def test_another_thread_stops_a_loop():
    class Worker:
        stop, count = False, 0

        def run(self, x):
            while not self.stop:
                x = x + 1
                self.count += 1
            return x

    def stop_it():
        while worker.count < 1000:
            pass
        worker.stop = True

    worker = Worker()
    thread = threading.Thread(target=stop_it)
    thread.start()
    report = dy2st.explain(worker.run, torch.zeros(1, dtype=torch.float64))
    thread.join()
    assert report.result.item() == worker.count >= 1000 and "Loop" in report.graphs[0]


def loop_in_try(x):
    try:
        while x.min() >= 0:
            x = x + 1
    except KeyboardInterrupt:
        return x


def try_in_loop_in_try(x):
    try:
        while True:
            try:
                x = x + 1
            except ValueError:
                break
    except KeyboardInterrupt:
        return x


@pytest.mark.parametrize("f", [loop_in_try, try_in_loop_in_try])
def test_ctrl_c_interrupts_a_loop_inside_its_handler(f):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    dy2st.compile(lambda x: x + 1)(torch.zeros(1))  # The first compile of all is slow.
    dy2st.reset()
    timer = threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    report = dy2st.explain(f, torch.zeros(1))
    assert report.result.item() > 1000 and "Loop" in report.graphs[0]


def test_the_log_shows_what_each_statement_became(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import torch, dy2st\n"
        "@dy2st.compile\n"
        "def f(x):\n"
        "    for row in range(500):\n"
        "        x = x + 1 if x.sum() < 9 else x\n"
        "    return x\n"
        "f(torch.zeros(2))\n"
    )
    environment = {**os.environ, "DY2ST_LOG": "source"}
    log = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert "x = x + 1 if x.sum() < 9 else x\n  is a branch of the graph" in log.stderr
    assert "for row in range(500):\n  is a loop of the graph that carries" in log.stderr


ORIGIN = (0, 0)


def two_loops_over_one_iterator(x):
    numbers, firsts = iter(range(400)), []
    for first in numbers:
        for other in numbers:
            x = x * 0.5 + other
            if other % 4 == 3:
                break
        firsts.append(first)
    return x, firsts


def exhausted_iterator(x):
    items = list(range(200))
    iterator = iter(items)
    for item in iterator:
        x = x * 0.5 + item
    items.append(7)
    return x, next(iterator, None)


def sentinels(x):
    lowest, missing, place = math.inf, math.nan, ORIGIN
    for i in range(100):
        x = x * 1.0
        if x.sum() > i + 5:
            lowest, missing, place = float(i), 1.0, (i, i)
    return x, lowest is math.inf, missing in [math.nan], place is ORIGIN


def long_text(x):
    text = ""
    for i in range(600):
        text += f"{len(x) + i},"
    return x + 1, text


def shared_steps_of_a_float(x):
    root = square = len(x) * 1.0
    for _ in range(40):
        root = 0.5 * (root + square / root)
    return x * round(root, 3)


def recursion_on_a_tensor(x):
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    return fibonacci(x.sum())


def text_with_many_outcomes(x):
    text = ""
    for i in range(30):
        text += "a" if x.sum() > i else "b"
    return text


def membership_in_a_long_list(x):
    return int(x.sum()) in list(range(5, 1000))


def failed_unpacking_takes_items(x):
    numbers = iter([1, 2, 3, 4])
    with contextlib.suppress(ValueError):
        _, _ = numbers
    return x + next(numbers)


def zip_takes_a_last_item(x):
    source = Source(400)
    for a, b in zip(source, range(200), strict=False):
        x = x * 0.5 + a - b
    return x, next(source.numbers)


def floats_from_sizes_as_constants(x):
    count, parts = max(1, int(len(x) * 0.4)), 2 if len(x) / 2 > 3 else 1
    return x.split(count)[0] + 1, x.chunk(parts)[0], sum(x * i for i in range(count))


def loops_nested_deeply(x):
    def level(x, depth):
        for _ in range(x[0].long() * 0 + 2):
            x = level(x, depth - 1) if depth else x + 1
        return x

    return level(x, 4)


class Source:
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        self.numbers = iter(range(self.count))
        return self.numbers


class Loader:
    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        self.position += 1
        if self.position > 3:
            raise StopIteration
        return self.position


def test_a_break_does_not_restart_an_iterator_under_enumerate_or_zip():
    def f(x, loader):
        for i, (batch, _) in enumerate(zip(loader, range(9), strict=False)):
            x = x + batch * i
            print(end="")
        for i, batch in enumerate(Loader()):
            x = x + batch * i
            print(end="")
        return x

    assert_same(dy2st.compile(f)(torch.ones(1), Loader()), f(torch.ones(1), Loader()))
    assert dy2st.stats().runs > 0


def test_a_sort_notices_a_key_that_changes_its_list():
    @dy2st.compile
    def key(item):
        items.append(torch.ones(1) + item)
        return items.pop()

    items = [2, 1]
    with pytest.raises(ValueError, match="modified during sort"):
        items.sort(key=key)
    assert dy2st.stats().runs == 2


def test_an_item_replaced_at_a_run_time_index_ends_on_time():
    def f(x, items, watcher):
        items[int(x[0] > 0)] = x * 2
        return watcher() is None

    items = [torch.ones(1), torch.ones(1)]
    watcher = weakref.ref(items[1])
    assert dy2st.compile(f)(torch.ones(1), items, watcher)
    assert dy2st.stats().runs > 0


class Hinted:
    def __init__(self):
        self.asked = []

    def __iter__(self):
        return iter([1, 2])

    @property
    def __length_hint__(self):
        self.asked.append(True)
        return lambda: 2


def length_hint_through_a_descriptor(x):
    hinted = Hinted()
    return x + len(list(hinted)), hinted.asked


def test_a_generator_that_shrinks_a_tensor():
    def sizes(left):
        while left.numel() > 0:
            left = left[left > 0] - 1
            if left.dim() > 1:
                yield 0
        yield 1

    assert_matches_eager(lambda x: x + len(set(sizes(x * 3))), (torch.ones(9),), fullgraph=False)


CORNERS = [
    length_hint_through_a_descriptor,
    failed_unpacking_takes_items,
    zip_takes_a_last_item,
    floats_from_sizes_as_constants,
    loops_nested_deeply,
    two_loops_over_one_iterator,
    exhausted_iterator,
    sentinels,
    long_text,
    shared_steps_of_a_float,
    recursion_on_a_tensor,
    text_with_many_outcomes,
    membership_in_a_long_list,
]


def test_a_chain_of_any_length():
    function = eval("lambda x: " + " and ".join(f"x > {i}" for i in range(120)))
    assert_matches_eager(function, (torch.tensor(100.0),), (torch.tensor(600.0),))
    assert dy2st.stats().exits == 0


@pytest.mark.parametrize("function", CORNERS)
def test_corner_of_python(function):
    assert_matches_eager(function, (torch.ones(2),), (torch.ones(9),))
