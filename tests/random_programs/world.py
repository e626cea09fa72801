"""What every random program starts with. It is executed afresh in each run's globals."""

import collections  # noqa: F401
import contextlib
import contextvars
import functools
import itertools  # noqa: F401
import operator
import sys
import types

import torch
import torch.nn.functional as F  # noqa: F401

log = []
console = types.SimpleNamespace(write=log.append)
state = types.SimpleNamespace()
SETTING = contextvars.ContextVar("setting", default=0)


class Failure(ValueError):
    pass


class Root:
    """Gives every special method that programs use. Random subclasses override some."""

    __slots__ = ()
    scale = 1

    def __init__(self, n, t, xs):
        self.n, self.t, self.xs = n, t, xs

    @property
    def value(self):
        return (self.n + self.scale) % 4

    @value.setter
    def value(self, i):
        self.n = i

    @classmethod
    def scaled(cls, i):
        return cls.scale * i % 4

    def method(self, i):
        return (self.n + i) % 4

    __call__ = __getitem__ = __add__ = __radd__ = method

    def __iadd__(self, i):
        self.n ^= i
        return self

    def __setitem__(self, j, i):
        self.n = i

    def __iter__(self):
        yield from (self.n, self.scale)

    def __lt__(self, other):
        return self.n < other.n

    def __enter__(self):
        log.append("enter")
        return self.n

    def __exit__(self, kind, error, traceback):
        log.append(kind)


class Mixin:
    __slots__ = ()

    def method(self, i):
        return (super().method(i) + 1) % 4


@contextlib.contextmanager
def managed(i):
    log.append("open")
    try:
        yield i
    finally:
        log.append("close")


def through_c(function, *args):
    """A call that cannot be captured."""
    return operator.methodcaller("__call__", *args)(function)


def look(value):
    """Log the lines that the program's frames are on, which takes real frames."""
    frame = sys._getframe(1)
    while frame.f_globals is globals():
        log.append(frame.f_lineno)
        frame = frame.f_back
    return value


def successor(i):
    return (i + 1) % 4


remembered = functools.lru_cache(2)(lambda i: log.append("miss") or i)


def count_down(i, f):
    return f(count_down(i - 1, f)) if 0 < i < 4 else 0


def reset(first_class, second_class):
    """Bind every name to a new object with its first value, so that cached segments are reused."""
    global i, j, x, y, grid, ts, xs, ys, d, e, s, r, o, p, f, g, it, v, w, state
    i, j, v, w = 1, 2, None, 0
    numbers = torch.arange(-3, 13)
    x, y, grid = numbers[:4].clone(), numbers[2:6].clone(), numbers.view(4, 4)
    ts = [x.clone(), y.clone()]
    xs, ys = [1, 2, 3], [3, 0, 1]
    d, e = {0: 1, 1: 2, 2: 3, 3: 0}, {3: 1, 2: 1, 1: 0, 0: 2}
    s, r = {0, 1}, {1, 3}
    o, p = first_class(1, x.clone(), [0, 1, 2]), second_class(2, y.clone(), [2, 2, 0])
    f, g, it = successor, abs, iter(range(4))
    state = types.SimpleNamespace(i=0, x=y.clone(), xs=[2, 1, 0], d=dict(d), s={2}, o=o, f=f, v=1)
    state.it = iter((3, 2, 1))


def draw(seed, width, rows, length):
    """Bind the flow grammar's names to new tensors of these sizes."""
    global x, y, c, z, u, table, weights, m, pair, ts, us
    torch.default_generator.manual_seed(seed)

    def numbers(*shape):
        return torch.randint(-4, 6, shape)

    x, y, c, z, table = (
        numbers(width),
        numbers(width),
        numbers(),
        numbers(length),
        numbers(rows, width),
    )
    u, weights = numbers(width).float(), numbers(width, width).sign().float()
    m, pair, ts, us = None, (1, numbers(width)), [numbers(width), numbers(width)], []
    vars(state).update(x=numbers(width), c=numbers(), z=numbers(length), u=u + 1, table=-table)
    vars(state).update(m=None, pair=(0, x), ts=[numbers(width)])


def draw_activations(batch, steps):
    """Bind the shape grammar's names, after `draw`."""
    global h, q, scores, past

    def numbers(*shape):
        return torch.randint(-3, 4, (batch, *shape)).float()

    h, q, state.h = (numbers(steps, len(x)) for _ in range(3))
    scores, state.scores = numbers(steps, steps), numbers(steps, steps)
    past, state.past = numbers(len(z), len(x)), numbers(1, len(x))


def snap(floats):
    return floats.floor().clamp(-8, 8)


def count(*numbers):
    """Bind the flow grammar's Python numbers, after `draw`."""
    global i, j, total, a, b, ns, trail
    i, j, total, a, b = numbers
    ns, trail = [total, *range(i)], []
    vars(state).update(i=j, total=0, a=0.5, b=not b, ns=[j], trail=[pair])


def pair_up(are_shared):
    """Give all names of a kind equal values, so that only identity tells one call from the next."""
    global y, ys, e, r, p

    def twin(value):
        return value if are_shared else value.clone() if torch.is_tensor(value) else value.copy()

    y, state.x, o.t, ts[0] = (twin(x) for _ in range(4))
    ys, state.xs, o.xs = (twin(xs) for _ in range(3))
    e, state.d, r, state.s = twin(d), twin(d), twin(s), twin(s)
    p = o if are_shared else type(o)(o.n, twin(x), twin(xs))
