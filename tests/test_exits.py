"""Segments that end early: value exits, breaks with real frames, and hand-back."""

import contextvars
import sys
import threading
import traceback

import pytest
import torch
from support import assert_matches_eager, assert_same

import dy2st
from dy2st import _core

DEPTH = contextvars.ContextVar("depth", default=0)


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    _core.set_test_switches(converts=False)
    yield
    _core.set_test_switches()


def test_a_value_exit_deep_in_calls_keeps_every_frames_state():
    def pick(y, log):
        token = DEPTH.set(DEPTH.get() + 1)
        try:
            log.append(DEPTH.get())
            return y * 2 if y.sum() > 0 else y - 1
        finally:
            DEPTH.reset(token)

    def f(x, log):
        scale = x + 1
        with torch.no_grad():
            return [scale, pick(*[x * scale], **{"log": log})], log

    assert_matches_eager(f, (torch.ones(2), []), (torch.full((2,), -0.5), []))
    assert (DEPTH.get(), dy2st.stats().breaks, dy2st.stats().exits) == (0, 0, 4)


def test_value_exits_in_loops_are_allowed_under_fullgraph():
    def f(x, limits):
        for index, limit in enumerate(limits):
            while x.max() > limit:
                x = x / 2
            if not x.any() or index > 5:
                break
        return x + 1

    assert_matches_eager(f, (torch.tensor([40.0]), [8, 2]), (torch.zeros(1), [1, 2, 3]))


def test_one_segment_serves_every_trip_of_a_loop_with_a_break():
    def f(x, weights):
        for w in weights:
            x = x * w
            print(end="")
        return x

    assert_matches_eager(f, (torch.ones(2), list(torch.rand(20, 2))), fullgraph=False)
    assert dy2st.stats().compiles <= 2


def test_a_loop_too_long_to_unroll_is_not_unrolled():
    def f(x):
        for _ in range(30_000):
            x = x + 1
        return x

    assert_same(dy2st.compile(f, fullgraph=True)(torch.zeros(1)), torch.tensor([30_000.0]))
    assert dy2st.stats().runs > 10_000 and dy2st.stats().compiles < 5


def test_a_break_sees_real_frames():
    def look():
        frame = sys._getframe(1)
        names = [frame.f_code.co_name, frame.f_back.f_code.co_name]
        return names, frame.f_lineno, frame.f_back.f_lineno, sorted(frame.f_locals)

    def inner(y):
        z = y * 2
        return look(), z

    def outer(x):
        return inner(x + 1)

    assert_matches_eager(outer, (torch.ones(1),), fullgraph=False)


def test_a_frame_that_escapes_outlives_the_call():
    def inner(y):
        return sys._getframe()

    def outer(x):
        kept = x + 1
        return inner(kept)

    frame = dy2st.compile(outer)(torch.ones(1))
    assert dy2st.stats().runs == 1
    assert frame.f_locals["y"] is frame.f_back.f_locals["kept"]
    assert frame.f_back.f_lineno == outer.__code__.co_firstlineno + 2


def test_an_error_at_a_break_reaches_the_handler_and_the_traceback():
    def inner(y):
        return torch.linalg.tensorinv(y * 0, 1)

    def outer(x, handle):
        try:
            return inner(x - 2)
        except torch.linalg.LinAlgError as error:
            if not handle:
                raise
            return [(f.name, f.lineno) for f in traceback.extract_tb(error.__traceback__)]

    assert_matches_eager(outer, (torch.eye(2), True), (torch.eye(2), False), fullgraph=False)


def test_a_tracer_that_starts_at_a_break_sees_the_next_lines():
    lines = []

    def start():
        sys._getframe(1).f_trace = lambda frame, event, _: lines.append((event, frame.f_lineno))
        sys.settrace(lambda *_: None)

    def f(x):
        y = x + 1
        start()
        return y * 2

    try:
        result = dy2st.compile(f)(torch.ones(1))
    finally:
        sys.settrace(None)
    assert result.item() == 4 and dy2st.stats().runs == 1
    assert lines[0] == ("line", f.__code__.co_firstlineno + 3)


def test_a_segment_refused_for_autograd_does_not_stop_later_inference():
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    fast = dy2st.compile(layer)
    with torch.autograd.graph.save_on_cpu():
        assert fast(x).grad_fn is not None and dy2st.stats().runs == 0
    with torch.no_grad():
        assert_same(fast(x), layer(x))
    assert dy2st.stats().runs == 1


@pytest.mark.parametrize(
    "iterate",
    [
        lambda xs, table: xs,
        lambda xs, table: tuple(xs),
        lambda xs, table: range(7, 0, -2),
        lambda xs, table: table,
        lambda xs, table: table.values(),
        lambda xs, table: enumerate(table.items(), 5),
        lambda xs, table: zip(xs, table, strict=True),
        lambda xs, table: zip(*[iter(xs)] * 2, strict=False),
    ],
)
@pytest.mark.parametrize("edit", ["nothing", "replace", "grow"])
def test_a_loop_with_a_break_sees_changes_to_what_it_iterates_over(iterate, edit):
    def f(x, xs, table, seen):
        for item in iterate(xs, table):
            seen.append(item)
            x = x + 1
            print(end="")
            if edit == "replace":
                xs[-1] = table["c"] = len(seen)
            elif edit == "grow" and len(xs) < 5:
                xs.append(0)
                table[len(xs)] = 0
        return x

    arguments = (torch.ones(1), [1, 2, 3], {"a": 4, "b": 5, "c": 6}, [])
    assert_matches_eager(f, arguments, fullgraph=False)


def test_threads_never_pop_the_same_item():
    work, taken, big = [], [], torch.ones(200, 200)

    @dy2st.compile
    def serve(x):
        taken.append(work.pop())
        return (x @ x).sum()

    for _ in range(20):
        work[:], taken[:] = [1, 2, 3], []
        threads = [threading.Thread(target=serve, args=(big,)) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(taken) == [1, 2, 3]
    assert dy2st.stats().runs > 0


def test_recursion_through_breaks_meets_the_recursion_limit():
    def descend(x, n):
        print(end="")
        return descend(x + 1, n - 1) if n else x

    with pytest.raises(RecursionError):
        dy2st.compile(descend)(torch.ones(1), sys.getrecursionlimit() + 50)
    assert dy2st.stats().runs > 0
