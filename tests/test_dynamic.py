"""Sizes and numbers that vary between calls become symbols."""

import bisect
import math

import pytest
import torch
from support import assert_matches_eager, assert_same, attempt

import dy2st


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()


def compiles_for(function, calls, **options):
    fast = dy2st.compile(function, **{"fullgraph": True, **options})
    dy2st.reset()
    for args in calls:
        assert_same(attempt(fast, *args), attempt(function, *args))
    assert dy2st.stats().runs > 0
    return dy2st.stats().compiles


def shape_arithmetic(x):
    batch, length = x.shape[:2]
    flat = x.view(x.size(0) * length, -1)
    padded = x.new_zeros(x.shape[:-1] + (x.shape[-1] + 2,))
    scaled = flat.softmax(-1) / math.sqrt(len(x)) + flat.sum() / x.numel()
    return scaled, padded.shape, x[:, length // 2 :], (batch * length + 1) % 7, x.shape[1:].numel()


@pytest.mark.parametrize(("dynamic", "compiles"), [(None, 2), (True, 1), (False, 6)])
def test_sizes_become_symbols(dynamic, compiles):
    calls = [(torch.randn(n, n + 10, 3),) for n in range(4, 10)]
    assert compiles_for(shape_arithmetic, calls, dynamic=dynamic) == compiles


def test_sizes_of_0_and_1_and_equal_by_coincidence():
    shapes = [(4, 4), (5, 5), (5, 6), (1, 6), (6, 1), (0, 3), (3, 0), (1, 1), (7, 7), (2, 9)]
    calls = [(torch.randn(a, b), torch.randn(c, b)) for a, b in shapes for c in (a, 1, 3)]
    compiles_for(lambda x, y: ((x + y).sum(0), x @ y.T, (x * 2).squeeze()), calls, fullgraph=False)


def test_ints_and_floats_become_symbols():
    def f(x, step, rate):
        correction = 1 - 0.9**step
        return x * rate / correction + step, x[: step % 4], step + 1, f"{step}: {rate:.3f}"

    calls = [(torch.ones(4), 4 * step + 2, 0.1 / step) for step in range(1, 30)]
    assert compiles_for(f, calls) == 2


def test_functions_of_sizes_need_no_new_compile():
    def f(x):
        n = len(x)
        return x * n**-0.5 * math.log(n) / (1 - 0.9 ** (n + 1)), x[: n >> 1], n**2, n**-0.3

    assert compiles_for(f, [(torch.ones(n),) for n in range(4, 40)], dynamic=True) == 1


def test_a_decision_on_a_function_of_a_size_is_pythons():
    def f(x):
        return x + 1, int(math.log(len(x)) / math.log(2)), len(x) ** (1 / 3) == 3

    compiles_for(f, [(torch.ones(n),) for n in (8, 27, 32, 64, 125, 2**13)], dynamic=True)


def test_a_counter_in_an_attribute():
    class Average:
        count, mean = 0, 0.0

        def add(self, x):
            self.count += 1
            self.mean = self.mean + (x - self.mean) / self.count
            return self.mean

    ours, theirs = Average(), Average()
    fast = dy2st.compile(ours.add, fullgraph=True)
    for x in torch.randn(30, 3):
        assert_same((fast(x), ours.count), (theirs.add(x), theirs.count))
    assert dy2st.stats().compiles <= 3


def test_a_list_that_grows_between_calls():
    def f(x, history):
        change = x - history[-1] if history else x
        history.append(x * 2)
        return change / len(history), history[0]

    fast, ours, theirs = dy2st.compile(f, fullgraph=True), [], []
    for x in torch.randn(30, 3):
        assert_same((fast(x, ours), ours), (f(x, theirs), theirs))
    assert dy2st.stats().compiles <= 3


def test_one_element_joined_from_symbolic_parts():
    calls = [(torch.tensor([5.0]), i) for i in (0, 1, 2, -1)]
    assert compiles_for(lambda x, i: torch.cat([x[i:] * 2, x[:i]]), calls, dynamic=True) > 0


def test_a_run_time_index_into_a_list_that_grows():
    def f(x, parents):
        parents.append(len(parents) // 2)
        return x * parents[int(x.sum()) % len(parents)]

    fast, ours, theirs = dy2st.compile(f), [0], [0]
    for x in torch.arange(60.0).view(30, 2):
        assert_same((fast(x, ours), ours), (f(x, theirs), theirs))
    assert 0 < dy2st.stats().compiles <= 5


def test_a_long_loop_unrolled_on_a_symbol_assumes_little():
    def f(x, n):
        total = 0
        for i in range(n):
            total += i
        while n > 1000:
            n -= 1
        return x * total + n

    assert compiles_for(f, [(torch.ones(1), n) for n in (5000, 5001, 3)], dynamic=True) == 3


def test_a_test_of_a_size_is_a_guard():
    def f(x):
        return x.sum(0) if len(x) > 5 else "short" if x.shape[0] % 2 else x + 1

    assert compiles_for(f, [(torch.ones(n),) for n in range(2, 20)], dynamic=True) == 2


def test_numbers_keep_pythons_meaning():
    def f(x, a, b):
        return x + 1, a + b, a * b, a // b, a % b, a / b, a < b, a == b, -a, abs(b), int(a), a**2

    values = [3, -7, 0, 2**40, -(2**62), 10**30, 2.5, -0.0, math.inf, True, 2**53 + 1]
    calls = [(torch.ones(1), a, b) for a in values for b in (2, -3, 0, 2**41, 0.5, 2.0**53)]
    assert_matches_eager(f, *calls, fullgraph=False)


def test_a_shape_that_crosses_a_break_stays_symbolic():
    def f(x):
        shape, length = x.shape, len(x)
        print(end="")
        return x.reshape(-1).view(*shape[:-1], -1) * length

    calls = [(torch.ones(n, 3),) for n in range(2, 20)]
    assert compiles_for(f, calls, fullgraph=False) == 2


def test_printing_a_changing_number_records_nothing_new(capsys):
    @dy2st.compile
    def f(x, step):
        print(f"step {step}", "loss %.2f" % (x.sum().item() * step))  # noqa: UP031
        return x + 1

    for step in range(300):
        f(torch.ones(2), step)
    assert capsys.readouterr().out.endswith("step 299 loss 598.00\n")
    assert dy2st.stats().runs == 600 and dy2st.stats().compiles <= 4


def test_dynamic_must_be_a_bool_or_none():
    with pytest.raises(TypeError, match="dynamic must be"):
        dy2st.compile(len, dynamic="yes")


def test_a_varying_index_or_key_compiles_nothing_new():
    batches = [torch.full((2,), float(i)) for i in range(8)]
    named, marks = dict(enumerate(batches)), {4}

    def pick(i):
        return batches[i - 8] + named[i] * bisect.bisect([100], i), i in named, i + 9 in marks

    compiled = dy2st.compile(pick, fullgraph=True)
    dy2st.reset()
    for i in range(8):
        assert_same(compiled(i), pick(i))
    assert dy2st.stats().compiles == 2
    for i in -1, 8:
        assert_same(attempt(compiled, i), attempt(pick, i))
