"""Python that the recorder captures whole, compared with eager on results and on side effects."""

import abc
import collections
import contextlib
import contextvars
import copy
import dataclasses
import enum
import functools
import inspect
import itertools
import math
import operator
import types
import weakref

import pytest
import torch
from support import assert_matches_eager, assert_same

import dy2st

PROGRAMS = []
SETTING = contextvars.ContextVar("setting", default=1)
Point = collections.namedtuple("Point", "x y")


def program(*calls):
    """Registers a function of a tensor and of the arguments of each of `calls`."""

    def register(function):
        PROGRAMS.append(pytest.param(function, calls or [()], id=function.__name__))
        return function

    return register


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Slotted:
    __slots__ = ("value", "spare")

    def __init__(self, value):
        self.value = value


class Fallback:
    known = 2

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return len(name)

    @property
    def broken(self):
        raise AttributeError("passes to __getattr__")

    @classmethod
    def shared(cls):
        return cls.known

    @staticmethod
    def plain():
        return 5


class Shape(abc.ABC):
    @abc.abstractmethod
    def sides(self): ...


class Square(Shape):
    def sides(self):
        return 4


class Window(collections.abc.Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, i):
        return [5, 6, 7][i]


@dataclasses.dataclass(frozen=True)
class Options:
    gain: float = 2.0
    tags: list = dataclasses.field(default_factory=list)


@contextlib.contextmanager
def setting(value):
    token = SETTING.set(value)
    try:
        yield value
    finally:
        SETTING.reset(token)


@program(([3, 1, 2],), ([5, 4, 6, 1],))
def list_methods(x, items):
    items.append(7)
    items.insert(-1, items.pop(0))
    items[1:2] = [8, 9]
    del items[0]
    items += (1, 1)
    items.remove(1)
    items.reverse()
    twin = items[::2] + [0] * 2
    items.sort(key=lambda v: -v)
    return x * items.index(1) + items.count(1), twin, twin < items, 9 in items


@program(({"a": 1, "b": 2},), ({"b": 3, "c": 4, "a": 0},))
def dict_methods(x, table):
    table["z"] = table.pop("a")
    table.setdefault("b", 9)
    table.update({"a": 5}, y=6)
    merged = {**table, "k": 1} | dict.fromkeys("pq", 0)
    del table["y"]
    return x + sum(table.values()), merged, list(table.items()), table == merged, len(table)


@program((collections.OrderedDict(b=1, a=2), collections.defaultdict(list, k=[1])))
def dict_subclasses(x, ordered, grouped):
    made = collections.defaultdict(int)
    for key, value in ordered.items():
        grouped[key].append(value)
        made[value % 2] += 1
    ordered["b"] = ordered.pop("b")
    view = types.MappingProxyType(ordered)
    return x * view["b"], made, collections.OrderedDict(view), list(view.values())


@program(({1, 2, 40},), ({8, 16, 0},))
def sets(x, given):
    made = {value * 8 for value in given}
    made.add(3)
    made -= {8}
    return x + len(made | given), list(made), sorted(made & {3, 16}), 2 in given, given <= made


@program(("a_b", 3), ("Long_name_here", 1.5))
def text_and_numbers(x, name, number):
    parts = [part.upper() for part in name.split("_") if part]
    label = f"{'-'.join(parts)!r:>20}|{number:.2f}|{type(x).__name__}|{[number]}"
    return x * math.sqrt(number) + divmod(7, number)[1], label, "%s" % name[::-1], round(number)  # noqa: UP031


@program((2,), (3,))
def iterators(x, n):
    pairs = zip(range(n), itertools.chain("ab", itertools.repeat("c")), strict=False)
    odd = filter(lambda v: v % 2, map(operator.add, range(9), reversed(range(0, 18, 2))))
    total = functools.reduce(operator.mul, itertools.islice(odd, 1, n), x)
    first, *rest, last = enumerate([*pairs, None], 1)
    return total, first, rest, last, max(range(n), key=lambda v: -v), min((), default=n)


@program((1,), (2,))
def generators(x, n):
    def inner():
        received = yield x
        return received * 2

    def outer():
        doubled = yield from inner()
        try:
            yield doubled
        except KeyError:
            yield -doubled

    g = outer()
    values = [next(g), g.send(x + n), g.throw(KeyError("k")), next(g, "done")]
    return values, any(v > n for v in Window()), all(v > 5 for v in Window())


@program(("known",), ("missing",), ("_hidden",), ("broken",))
def attribute_protocol(x, name):
    thing = Fallback()
    return x * getattr(thing, name, -1) + thing.shared() + thing.plain(), hasattr(thing, name)


@program()
def slots_and_new_instances(x):
    thing = Slotted(x + 1)
    absent = hasattr(thing, "spare")
    thing.spare = Point(thing.value, y=2)._replace(y=3)
    options = dataclasses.replace(Options(), gain=thing.spare.y)
    return thing.spare.x * options.gain, absent, thing.spare, options, types.SimpleNamespace(a=1)


@program((Level.LOW,), (Level.HIGH,))
def classes_and_enums(x, level):
    checks = [
        isinstance(Square(), Shape),
        isinstance(x, int | float),
        isinstance([], collections.abc.Sequence),
        issubclass(Level, (str, int)),
        level is Level(2),
        {Level.LOW: "low"}.get(level),
    ]
    return x * (level + Square().sides()), checks, level.name


@program((0,), (1,), (2,), (3,))
def exceptions(x, which):
    log = []
    try:
        try:
            x = x + [1, {}, None, 4][which][0] if which else x / (1 // which)
        except (KeyError, ZeroDivisionError) as error:
            log.append(type(error).__name__)
            raise ValueError(which) from error
        finally:
            log.append("finally")
    except ValueError as error:
        log.append((error.args, str(error)))
    except TypeError:
        log.append("type")
    return x * 2, log


@program((3,), (4,))
def context_managers(x, value):
    with setting(value) as outer, contextlib.suppress(KeyError), torch.no_grad():
        x = x * SETTING.get() + outer
        {}["missing"]
    return x + SETTING.get()


@program()
def closures_and_signatures(x):
    count = 0

    def bump(step=1, *, scale=2):
        nonlocal count
        count += step * scale
        return x + count

    twice = functools.partial(bump, 2, scale=1)
    return twice(), twice(scale=3), count, list(inspect.signature(Slotted(1).__init__).parameters)


@program()
def imports(x):
    import os.path
    from math import pi

    return x * pi, os.sep


@pytest.mark.parametrize(("function", "calls"), PROGRAMS)
def test_program(function, calls):
    assert_matches_eager(function, *[(torch.arange(3.0), *args) for args in calls])


def test_objects_that_refer_to_each_other_are_built():
    def f(x):
        def recurse():
            return recurse, box

        box = [x + 1]
        box.append(box)
        return recurse

    recurse = dy2st.compile(f, fullgraph=True)(torch.zeros(1))
    again, box = recurse()
    assert again is recurse and box[1] is box and box[0].item() == 1


def test_appending_does_not_depend_on_the_length():
    dy2st.reset()
    fast, log = dy2st.compile(lambda x, log: log.append(x + 1), fullgraph=True), []
    for i in range(5):
        fast(torch.tensor(i), log)
    assert [t.item() for t in log] == [1, 2, 3, 4, 5] and dy2st.stats().compiles == 1


def test_a_weak_reference_is_followed_on_every_call():
    target = Square()
    reference = weakref.ref(target)
    fast = dy2st.compile(lambda x: x + (reference() is None), fullgraph=True)
    assert fast(torch.zeros(1)).item() == 0
    del target
    assert fast(torch.zeros(1)).item() == 1


def test_a_class_registered_later_is_seen():
    class Late:
        pass

    fast = dy2st.compile(lambda x: x + isinstance(Late(), Shape), fullgraph=True)
    assert fast(torch.zeros(1)).item() == 0
    Shape.register(Late)
    assert fast(torch.zeros(1)).item() == 1


def test_finalizers_run_in_eagers_order():
    class Noisy:
        def __init__(self, log):
            self.log = log

        def __del__(self):
            self.log.append("deleted")

    def f(x, log):
        def guarded():
            try:
                yield 1
            finally:
                log.append("closed")

        y = x + next(guarded())
        log.append("between")
        Noisy(log)
        log.append("after")
        return y * 2

    assert_matches_eager(f, (torch.ones(2), []), fullgraph=False)


def test_an_ordered_dict_keeps_its_own_order():
    table = collections.OrderedDict(a=torch.zeros(1), b=torch.ones(1))
    fast = dy2st.compile(lambda: torch.cat(list(table.values())), fullgraph=True)
    assert_same(fast(), torch.tensor([0.0, 1.0]))
    table.move_to_end("a")
    assert_same(fast(), torch.tensor([1.0, 0.0]))


@pytest.mark.parametrize("size", [None, 2])
def test_a_cached_function_runs_only_on_a_miss(size):
    calls = []

    @functools.lru_cache(size)
    def gain(*key):
        calls.append(key)
        return len(calls)

    def f(x, *key):
        return x * gain(*key)

    keys = [(), (), ("a",), ("a",), (1, Square), (1, Square), (), ("a",)]

    def observe(function):
        gain.cache_clear()
        calls.clear()
        return [function(torch.ones(1), *key) for key in keys], list(calls), gain.cache_info()

    assert_same(observe(dy2st.compile(f)), observe(f))
    assert dy2st.compile(f, fullgraph=True)(torch.ones(1), "a") == gain("a")


def test_a_cached_function_of_new_tensors_and_keywords():
    @functools.lru_cache(2)
    def shifted(x, by):
        return x + by

    @functools.cache
    def gain(name, twice):
        return len(name) * (1 + twice)

    def f(x):
        made = x * gain("abc", twice=True)
        return made, shifted(made, by=1)

    gain("abc", twice=True)
    made, result = dy2st.compile(f, fullgraph=True)(torch.ones(2))
    assert result.tolist() == [7, 7] and shifted(made, by=1) is result
    assert shifted.cache_info()[:2] == (1, 1) and gain.cache_info()[:2] == (1, 1)


class Settings:
    def __init__(self, shares):
        self.sizes, self.dtype = [1, [2]], torch.float64
        self.more = {"sizes": self.sizes if shares else [1, [2]], "pair": (1, "a"), "own": self}


def test_a_deep_copy_of_plain_data():
    def f(x, settings):
        twin = copy.deepcopy(settings)
        twin.sizes[1].append(3)
        facts = twin.more["sizes"], settings.sizes, twin.more["own"] is twin, twin.more["pair"]
        return x.to(twin.dtype) * len(twin.more["sizes"][1]), facts

    compiled = dy2st.compile(f, fullgraph=True)
    for shares in (False, True, False):
        assert_same(compiled(torch.ones(2), Settings(shares)), f(torch.ones(2), Settings(shares)))


def test_a_sequence_yields_to_the_other_sides_arithmetic():
    class Offset:
        def __iter__(self):
            return iter([1])

        def __radd__(self, other):
            return "added"

    def f(x, offset):
        items = [0]
        items += offset
        return x + 1, items, (0,) + offset

    x, offset = torch.ones(1), Offset()
    assert_same(dy2st.compile(f, fullgraph=True)(x, offset), f(x, offset))


def test_a_generator_is_closed_when_its_loop_is_left():
    def f(x, log):
        def numbers():
            try:
                yield from (1, 2)
            finally:
                log.append("closed")

        for number in numbers():
            x = x + number
            break
        log.append("after")
        return x

    assert_matches_eager(f, (torch.ones(2), []), fullgraph=False)


def test_a_generator_is_dropped_inside_yield_from():
    model = torch.nn.Linear(2, 2)
    assert_matches_eager(lambda x: x.to(next(model.parameters()).dtype) * 2, (torch.arange(3),))
