"""An exit at any instruction gives eager's result: frames are rebuilt right at every offset."""

import contextlib
import dataclasses
import itertools
import traceback

import pytest
import torch
from support import assert_same

import dy2st
from dy2st import _core


class Base:
    def scale(self, x, *, by=2):
        return x * by


@dataclasses.dataclass
class Layer(Base):
    log: list

    def scale(self, x, *rest, **options):
        self.log.append(len(rest))
        return super().scale(x[:2], **options) + sum(rest)

    def __enter__(self):
        self.log.append("enter")
        return self

    def __exit__(self, kind, *_):
        self.log.append(kind)
        return kind is KeyError


def loops_and_cells(x, log):
    total = 0

    def add(value, weight=1):
        nonlocal total
        total += value * weight
        return total

    for i, row in enumerate(x):
        for j in range(2):
            if j > i:
                continue
            log.append(add(row[j], weight=i + 1))
        while total.sum() > 9 and not i > 5:
            total = total / 2
    else:
        log.append([v + 1 for v in x[0] if v > 0 or None])
    return total, f"{len(log)!r:>3}|{i}"


def blocks_and_handlers(x, log):
    def inner(table, key):
        with Layer(log) as layer:
            try:
                return layer.scale(x, 1, *[2], by=table[key])
            finally:
                log.append(key)

    try:
        first, *rest = inner({"a": 3}, "a"), inner({}, "b"), 1 < len(log) < 99
        x[0, 1:] = first[1, :2]
        inner(None, "c")
    except TypeError as error:
        log.append([(f.name, f.lineno) for f in traceback.extract_tb(error.__traceback__)])
    return first, rest


def patterns_and_generators(x, log):
    @contextlib.contextmanager
    def noting(name):
        log.append(name)
        yield len(log)

    def describe(subject):
        match subject:
            case Layer(log=[_, *_]) | {"k": 1}:
                return x + 1
            case (int(a), b) if a:
                return x * b
        return -x

    from math import floor

    with noting("block") as count:
        results = {k: describe(s) for k, s in zip("abc", (Layer(log), (1, 4), None), strict=True)}
    del results["a"]
    return results, floor(count / 2), sum(v.sum() for v in results.values())


def error_through_frames(x, log):
    def check(y):
        log.append(y + 1)
        assert y.sum() < 0, "positive"

    try:
        (lambda y: check(y * 2))(x)
    finally:
        log.append("left")


def observe(function):
    x, log = torch.arange(6.0).view(2, 3), []
    try:
        return function(x, log), x, log
    except AssertionError as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        return [(f.name, f.lineno, f.colno) for f in frames], x, log


@pytest.mark.parametrize("hands_back", [False, True])
@pytest.mark.parametrize(
    "program", [loops_and_cells, blocks_and_handlers, patterns_and_generators, error_through_frames]
)
def test_an_exit_at_every_step(program, hands_back):
    want, runs = observe(program), dy2st.stats().runs
    try:
        # Until the step lies past the end of every segment.
        for step in itertools.count(1):
            _core.set_test_switches(exit_step=step, hands_back=hands_back)
            journal = _core.observe(lambda: observe(dy2st.compile(program)))
            assert_same(journal[0], want)
            if not any("forced" in cause for _, cause, *_ in journal[2]) and step > 400:
                break
    finally:
        _core.set_test_switches()
    assert dy2st.stats().runs > runs + 50
