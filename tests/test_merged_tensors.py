"""Tensors that meet in branches and loops come out as the very objects that eager gives."""

import os
import random

import pytest
import torch
from torch_oracle import assert_same_observations, leaves, program, twin

import dy2st
from dy2st import _core


@pytest.fixture(params=["whole", "pausing"])
def pauses(request):
    """Pausing after each trip makes every live tensor escape from inside the loop."""
    _core.set_test_switches(pauses_always=request.param == "pausing")
    yield request.param == "pausing"
    _core.set_test_switches()


def arguments(seed, rows=0):
    """Two vectors, two matrices, eight flags and a count. Small integers keep arithmetic exact."""
    generator = torch.Generator().manual_seed(seed)

    def integers(*shape):
        return torch.randint(-9, 10, shape, generator=generator)

    flags = (seed >> torch.arange(8) & 1).bool() if seed < 4 else integers(8) > 0
    return [
        integers(4),
        integers(4),
        integers(4, 4),
        integers(20 + rows, 4),
        flags,
        torch.tensor(seed % 6),
    ]


def with_bases(values):
    return values + [x._base for x in values if isinstance(x, torch.Tensor)]


def history(x):
    kind = torch._C._autograd._get_creation_meta(x) if x._is_view() else None
    return None if x.is_inference() else x._version, kind


def compare(source, compiled, f, args):
    eager_args, compiled_args = [twin(x) for x in args], [twin(x) for x in args]
    outcomes = []
    for function, given in (f, eager_args), (compiled, compiled_args):
        try:
            outcomes.append(with_bases(leaves(function(*given))))
        except (IndexError, RuntimeError) as error:
            if isinstance(error, dy2st.CaptureError):
                raise
            outcomes.append([error])
    want, got = outcomes
    try:
        assert_same_observations(got, want, compiled_args, eager_args, False)
        histories = [[history(x) for x in one if isinstance(x, torch.Tensor)] for one in outcomes]
        assert histories[1] == histories[0], f"{histories[1]}, but eager gives {histories[0]}"
    except AssertionError as error:
        raise AssertionError(f"{source}\non {args}\n{error}") from None


def check(source, pauses=False, compiles=True, seeds=range(8), dynamic=None):
    """With `compiles`, one graph must serve every call, with no exit and no rollback."""
    f = program(source, 6)
    dy2st.reset()
    compiled = dy2st.compile(f, fullgraph=compiles, dynamic=dynamic)
    for seed in seeds:
        before = dy2st.stats().runs
        compare(source, compiled, f, arguments(seed, seed % 3 if dynamic else 0))
        assert not compiles or dy2st.stats().runs > before, f"{source}\nno kernel ran for {seed}"
    if compiles and not pauses:
        assert (dy2st.stats().compiles, dy2st.stats().exits) == (1, 0), source


def lines(text):
    """Writes a block on one line: `|` separates statements, and each `>` indents one."""
    parts = [part.strip() for part in text.split("|")]
    return "\n".join("    " * (len(p) - len(p.lstrip(">"))) + p.lstrip("> ") for p in parts)


# x and y are vectors, z and u matrices, v flags and w a count.
BRANCHES = [
    "a = x if v[0] else y | a",
    "a = x + 1 if v[0] else x | a, a is x",
    "a = x + 1 | b = a if v[0] else a * 2 | a, b",
    "a, b = x + 1, y + 1 | if v[0]: | > a, b = b, a | a, b",
    "a = x + 1 if v[0] else y | b = a if v[1] else x | a, b, a is b, b is y",
    "if v[0]: | > x += 1 | else: | > y[1] = 5 | x + y",
    "a = x if v[0] else y | a += 1 | a, x + 0, y + 0",
    "a = x if v[0] else y * 2 | x += 1 | a + 0",
    "a = x if v[0] else y | b = x if v[1] else y | a[0] = 99 | b + 0",
    "a = z[0] if v[0] else z[2] | a *= 2 | a, z + 0",
    "a = z[1] if v[0] else x | z += 1 | a, a + 0",
    "a = z[1] if v[0] else u[7] if v[1] else x + 1 | a -= 3 | a",
    "a = z[:, 1] if v[0] else (z * 2)[:, 3] | a += 1 | a",
    "a = z[:, 1] if v[0] else x | a += 1 | a",
    "a = z.T if v[0] else (z + 1).T | a[0] = 0 | a",
    "a = z[1] if v[0] else x + 1 | b = a[1:] | b += 1 | a, b",
    "a = (z[1] if v[0] else x + 1)[1:] | b = a if v[1] else y[:3] | b += 1 | a, b",
    "a = x.detach() if v[0] else x + 1 | a += 1 | a",
    "a = x.data if v[0] else x | a += 1 | a",
    "a = z.unbind()[1] if v[0] else z[1] | a",
    "with torch.no_grad(): | > a = z[1] | b = a if v[0] else z[2] | a, b",
    "a = x if v[0] else torch.cat([x, y]) | a, a * 2",
    "a = x if v[0] else x[:0] | a, a.sum()",
    "a = x if v[0] else z.float() | a",
    "a = x if v[0] else None | a, x + 1",
    "a = x + 1 | if v[0]: | > a += 1 | > a += 1 | a",
    "a = x if v[0] else y | b = x if v[1] else y | a += b | a",
    "a = x + 1 | xs = [a] | if v[0]: | > xs.append(a) | > a += 1 | xs",
    "a = u[:w, 0] + 1 | xs = [a] | if w == 4: | > xs[0] = a + x | xs",
]

LOOPS = [
    "for _ in range(w): | > x = x + 1 | x",
    "for _ in range(w): | > x += 1 | x + 0",
    "for i in range(w): | > u[i] = x + i | u + 0",
    "for _ in range(w): | > x += y | > x = x // 2 | x",
    "a = x | for _ in range(w): | > a = x | > x = x + 1 | a, x",
    "for _ in range(w): | > x, y = y, x | x, y, x + 1",
    "for _ in range(w): | > x, y = y, x + y | > x += 1 | x, y",
    "a = b = x + 1 | for i in range(w): | > a = a + 1 | > if v[i]: | >> b = a | a, b, a is b",
    "a = b = x + 1 | for i in range(w): | > a = a + 1 | > if v[i]: | >> b = a | > a *= 2 | a, b",
    "a = u[0] | for row in u: | > a = row if row.sum() > a.sum() else a | a",
    "a = x * 0 | for row in u: | > if row[0] > 7: | >> a = row | a += 1 | a",
    "for row in u: | > row += x | > x = row | x",
    "for _ in range(w): | > z = torch.cat([z, z[:, -1:] + 1], 1) | z",
    "a = z[:1, :1] + 0 | for _ in range(w): | > a = torch.cat([a, a[:, -1:] * 2], 1) | a",
    "for _ in range(w): | > x = (z + x)[:, 0] | x",
    "for _ in range(w): | > x = (x.view(2, 2) + 1).view(-1) | x",
    "for _ in range(w): | > z = (z + x).T | z",
    "for _ in range(w): | > u = u[1:] | u, u.sum()",
    "for _ in range(w): | > x = torch.cat([x, x[:1] + 1])[-4:] | x",
    "for _ in range(w): | > x = (x + 1).detach() | x",
    "for _ in range(w): | > z = z + 1 | > x = z[1] | > x *= 2 | x, z",
    "for i in range(8): | > x += 1 | > if x[0] > w: | >> break | > x = x * 2 | x",
    "while x.sum() < 50: | > if x[0] > 3: | >> return x, y | > y += 1 | > x = x.abs() + 1 | y, x",
    "for _ in range(w): | > a = x | > for _ in range(w): | >> a = a + 1 | > x = a | > a += y | x",
    "for _ in range(w * 20): | > x += 1 | x + 0",
]

LISTS = [
    "xs = [] | for _ in range(w): | > x = x + 1 | > xs.append(x) | xs, x",
    "xs = [x] | for _ in range(w): | > xs.append(xs[-1] + y) | xs, torch.stack(xs, 1)",
    "xs = [x] | for _ in range(w): | > x += 1 | > xs.append(x) | xs, torch.cat(xs)",
    "xs = [y] | for _ in range(w): | > x += 1 | > x = x * 2 | > xs.append(x) | torch.stack(xs)",
    "xs = [z[0]] | for _ in range(w): | > xs.append(xs[-1] * 2) | z += 1 | xs, torch.stack(xs)",
    "xs = [x] | for row in u: | > if row[0] > 0: | >> xs.append(row) | u += 1 | xs, torch.cat(xs)",
    "xs = [x] | for i in range(w): | > xs.append((z + i)[1]) | xs[-1] += 1 | xs, torch.stack(xs)",
    "xs = [z] | for i in range(w): | > xs.append(z + i) | torch.cat(xs, 1), torch.stack(xs, -1)",
    "xs = [x, y, x + y] | xs[w % 3] += 1 | xs",
    "xs = [x, y, x + y] | xs[w % 3] = x * 2 | xs",
    "xs = [x] | for i in range(w): | > xs.append(x + i) | a = xs.pop() | a, xs, a is x",
    "xs = [x] | for i in range(w): | > xs.append(x + i) | xs[::-1], xs[1:]",
    "xs = [x] | for _ in range(w): | > x = x + 1 | > xs.append(x) | xs[-1] is x, xs[0] is x",
    "xs = u.unbind() | xs, xs[w], xs[w] is xs[2], torch.stack(xs[::2])",
    "xs = [] | for _ in range(w): | > xs.append(x % 4) | > x = x + y | ys = [w % 4] "
    "| for a in reversed(xs): | > ys.append(a[ys[-1]]) | xs, ys, torch.stack(ys[::-1])",
]


@pytest.mark.parametrize("source", BRANCHES)
def test_branch(source):
    check(lines(source))


@pytest.mark.parametrize("source", LOOPS + LISTS)
def test_loop(source, pauses):
    check(lines(source), pauses)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_rows_of_a_parameter(mode, pauses):
    def f(x, weight, flags):
        xs = [x]
        for i, row in enumerate(weight):
            x += 1
            x = (row if flags[i % 8] else x + row).view(4)
            xs.append(x)
        return x, xs

    compiled = dy2st.compile(f, fullgraph=True)
    dy2st.reset()
    for seed in range(8):
        x, _, _, weight, flags, _ = arguments(seed)
        args = [x.double(), weight.double().requires_grad_(), flags]
        with mode():
            compare(f.__name__, compiled, f, args)
    assert dy2st.stats().runs >= 8


def test_operands_that_turn_out_to_overlap_are_left_to_eager():
    check(lines("a = z.view(-1)[1:5] if v[0] else x | z[0] += a | a"), compiles=False)
    assert 0 < dy2st.stats().runs < 8


def test_a_failed_trip_undoes_the_writes_of_earlier_ones():
    check(lines("for i in range(w): | > x += 1 | > y = y + z[x * 0 + i].sum() | y"), compiles=False)
    assert 0 < dy2st.stats().runs < 8


def test_an_exit_sees_what_earlier_trips_wrote_after_it():
    source = "for i in range(w): | > if i == 3: | >> y = y + len(repr(y)) | > x += 1 | y"
    check(lines(source), compiles=False)
    assert dy2st.stats().breaks > 0


class Writer:
    """Writes programs that do little but alias, rebind and overwrite a few tensors."""

    deepest = 3

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def vector(self):
        a, b, m, k = self.pick("xyab"), self.pick("xyab"), self.pick("zm"), self.pick("0123")
        return self.pick(
            [a, b, f"{a} + 1", f"{a} - {b}", f"{m}[{k}]", f"{m}[i % 4]", f"({m} + {a})[{k}]"]
            + [f"{m}[:, {k}]", f"{a}.view(4)", f"{a}.detach()", "xs[-1]", "xs[i % len(xs)]"]
            + [f"({a} if {self.test()} else {b})"]
        )

    def test(self):
        a, b = self.pick("xyab"), self.pick("xyab")
        return self.pick([f"v[{self.pick('0123')}]", "v[i % 8]", f"{a}.sum() % 2", f"{a} is {b}"])

    def simple(self):
        a, b, m = self.pick("xyab"), self.pick("xyab"), self.pick("zm")
        return self.pick(
            [f"{a} = {self.vector()}"] * 6
            + [f"{a}, {b} = {b}, {a}", f"{a} += 1", f"{a}[1] = i", f"{a} += {b} % 3", f"{m} += 1"]
            + [f"{m} = {m} + {a}", f"{m} = {self.pick('zm')}", f"{m}[i % 4] = {a} + 1"]
            + [f"xs.append({a})", f"xs.append({a} + 1)", "xs[0] += 1", f"xs[-1] = {a}"]
            + [f"{a} = torch.stack(xs).sum(0)"]
        )

    def loop(self):
        return self.pick(["for i in range(w):"] * 4 + [f"for {self.pick('ab')} in u:"])

    def statement(self, depth, is_in_loop):
        kind = self.pick(["simple"] * (2 + 3 * depth) + ["if", "loop"] * (depth < self.deepest))
        if kind == "simple":
            return [self.simple()]
        if kind == "loop":
            return [self.loop(), *self.block(depth + 1, True)]
        jump = self.pick([[]] * 3 + [["    break"], ["    continue"]] * is_in_loop)
        other = self.pick([[], ["else:", *self.block(depth + 1, is_in_loop)]])
        return [f"if {self.test()}:", *self.block(depth + 1, is_in_loop), *jump, *other]

    def block(self, depth, is_in_loop):
        count = self.pick([1, 2, 3] if depth else [2, 3, 4])
        body = [line for _ in range(count) for line in self.statement(depth, is_in_loop)]
        return ["    " * (depth > 0) + line for line in body]

    def program(self):
        result = self.pick(["x, y, z, a, b, m, xs", "x + y + a + b + m, torch.stack(xs)", "a, b"])
        start = ["a, b, m, i = x + 1, y, z * 2, 0", "xs = [a]"]
        return "\n".join([*start, *self.block(0, False), result])


class Reshaper(Writer):
    """Writes programs whose matrices change their sizes and strides, down to 0 and 1."""

    deepest = 2

    def vector(self):
        a = self.pick("zuab")
        views = ["[1:]", "[:, :-1]", "[:w]", "[:, -1:]", "[::2]", "[:1]", ".T", "[:, :i]"]
        return self.pick(
            [a, a, f"{a} + 1", f"{a}.contiguous()", f"{a}.clone()", f"{a}.reshape(1, -1)"]
            + [f"torch.cat([{a}, {a}[:1]])", f"torch.cat([{a}, {a}[:, :1] + 1], 1)"]
            + [f"{a}.sum(1, keepdim=True)", f"{a}[:1].expand(3, -1)"]
            + [f"{a}{self.pick(views)}"] * 5
            + [f"({a} + 1){self.pick(views)}"] * 2
        )

    def test(self):
        a = self.pick("zuab")
        return self.pick([f"v[{self.pick('0123')}]", "v[i % 8]", f"{a}.sum() % 2", f"len({a}) > 3"])

    def simple(self):
        a, b = self.pick("zuab"), self.pick("zuab")
        return self.pick(
            [f"{a} = {self.vector()}"] * 6
            + [f"{a}, {b} = {b}, {a}", f"{a} += 1", f"{a}[-1:] = i", f"x = x + {a}.sum()"]
        )

    def loop(self):
        return "for i in range(w):"

    def program(self):
        result = self.pick(["x, z, u, a, b", "x, a + 1, b.sum(0), a.shape, b.stride()"])
        return "\n".join(["a, b = z * 2, u", "i = 0", *self.block(0, False), result])


@pytest.mark.parametrize("writer", [Writer, Reshaper])
def test_random_aliasing(writer, pauses):
    first, count = map(int, os.environ.get("DY2ST_ALIASING_SEEDS", "0,16").split(","))
    whole = 0
    for seed in range(first, first + count):
        check(writer(seed).program(), compiles=False, dynamic=seed % 2 == 1 or None)
        whole += dy2st.stats().exits == 0 and dy2st.stats().runs > 0
    assert pauses or whole > count // 2
