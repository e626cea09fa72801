"""The public names: what they accept, report and leave alone."""

import copy
import gc
import inspect
import os
import pickle
import subprocess
import sys
import threading
import weakref

import pytest
import torch
from support import assert_same
from torch import nn

import dy2st


@pytest.fixture(autouse=True)
def fresh():
    dy2st.reset()
    with torch.no_grad():
        yield
    dy2st.disable()


def affine(x, y=1.0):
    """Twice x, and y."""
    return x * 2 + y


def run_python(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("call", "error", "name"),
    [
        (lambda: dy2st.compile(3), TypeError, "target"),
        (lambda: dy2st.compile(None), TypeError, "target"),
        (lambda: dy2st.compile(affine, fullgraph="yes"), TypeError, "fullgraph"),
        (lambda: dy2st.compile(affine, mode="fast"), TypeError, "mode"),
        (lambda: dy2st.explain("affine"), TypeError, "target"),
        (lambda: dy2st.enable(threshold=1.5), TypeError, "threshold"),
        (lambda: dy2st.enable(threshold=True), TypeError, "threshold"),
        (lambda: dy2st.enable(threshold=0), ValueError, "threshold"),
        (lambda: dy2st.enable(threshold=2**70), ValueError, "threshold"),
    ],
)
def test_a_wrong_argument_is_named(call, error, name):
    with pytest.raises(error, match=name):
        call()


def test_a_compiled_function_looks_like_the_original():
    fast = dy2st.compile(affine)
    assert (fast.__name__, fast.__doc__) == ("affine", affine.__doc__)
    assert inspect.signature(fast) == inspect.signature(affine)


def test_stats_count_and_reset_drops_code():
    fast, x = dy2st.compile(affine), torch.ones(3)
    for argument in (x, x, x.double()):
        assert_same(fast(argument), affine(argument))
    assert dy2st.stats()[:2] == (2, 3)
    assert dy2st.stats().compile_seconds > 0
    dy2st.reset()
    assert not any(dy2st.stats())
    fast(x)
    assert dy2st.stats()[:2] == (1, 1)


def test_every_kind_of_callable_compiles():
    class Scale:
        def __call__(self, x):
            return x * 2

        @dy2st.compile(fullgraph=True)
        def method(self, x):
            return self(x)

        @dy2st.compile
        @staticmethod
        def static(x):
            return x * 2

        @dy2st.compile
        @classmethod
        def shared(cls, x):
            return cls()(x)

    class Holder:
        unbound = dy2st.compile(Scale())

    targets = [lambda x: x * 2, Scale(), Scale().__call__, dy2st.compile(Scale())]
    compiled = [dy2st.compile(target, fullgraph=True) for target in targets]
    compiled += [Scale().method, Scale().static, Scale.shared, Holder().unbound]
    compiled.append(
        dy2st.compile(lambda x: Holder().unbound(Scale().method(x / 2)), fullgraph=True)
    )
    for runs, fast in enumerate(compiled, 1):
        assert_same(fast(torch.ones(2)), torch.full((2,), 2.0))
        assert dy2st.stats().runs == runs


def test_wrong_arguments_to_a_compiled_function_raise_eagers_error():
    for fullgraph in (False, True):
        with pytest.raises(TypeError, match=r"affine\(\) got an unexpected keyword argument 'z'"):
            dy2st.compile(affine, fullgraph=fullgraph)(torch.ones(1), z=2)


def test_a_compiled_module_shares_state_and_leaves_the_original_eager():
    net, x = nn.Sequential(nn.Linear(3, 3), nn.Dropout()), torch.randn(2, 3)
    fast = dy2st.compile(net)
    assert isinstance(fast, nn.Sequential) and list(fast.state_dict()) == list(net.state_dict())
    assert fast.eval() is fast and not net.training
    want = net(x)
    assert dy2st.stats().runs == 0
    assert_same(fast(x), want)
    assert dy2st.stats().runs == 1


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_of_a_compiled_module_uses_its_own_weights(duplicate):
    fast, x = dy2st.compile(nn.Linear(3, 3)), torch.randn(2, 3)
    before = fast(x)
    twin = duplicate(fast)
    twin.weight.zero_()
    assert_same((twin(x), fast(x)), (twin.bias.expand(2, 3).detach(), before))
    assert dy2st.stats().runs == 3


def noisy(x):
    y = x + 1
    print(end="")
    return torch.linalg.matrix_exp(y) * {3: 2}[int(y.sum()) // 2]


def test_explain_says_where_and_why():
    x, first = torch.eye(2), noisy.__code__.co_firstlineno
    report = dy2st.explain(noisy, x)
    assert_same(report.result, noisy(x))
    events = [report.breaks, report.exits, report.eager_ops]
    assert [[(e.file, e.line - first) for e in kind] for kind in events] == [
        [(__file__, 2)],
        [(__file__, 3)],
        [(__file__, 3)],
    ]
    assert "print" in report.breaks[0].cause and "matrix_exp" in report.eager_ops[0].cause
    assert len(report.graphs) == 3 and len(report.kernels) >= 3
    assert f"{__file__}:{first + 2}" in str(report)
    assert dy2st.stats()[2:5] == (1, 1, 1)


def test_fullgraph_names_the_users_line_before_anything_runs():
    def f(x):
        x.add_(1)
        return x.to_sparse()

    x, line = torch.zeros(2), f.__code__.co_firstlineno + 2
    with pytest.raises(dy2st.CaptureError, match=f"^{__file__}:{line}: .*to_sparse"):
        dy2st.compile(f, fullgraph=True)(x)
    assert not x.any()


def test_fullgraph_lets_eagers_own_errors_through():
    fast = dy2st.compile(lambda a, b, i: (a @ b)[i], fullgraph=True)
    a, zero = torch.ones(2, 3), torch.tensor([0])
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        fast(a, a, zero)
    with pytest.raises(IndexError, match="out of bounds"):
        fast(a, a.t(), zero + 2)
    with pytest.raises(TypeError, match="unsupported operand"):
        fast(None, None, zero)
    assert_same(fast(a, a.t(), zero), torch.full((1, 2), 3.0))


def test_enable_compiles_once_a_function_is_hot():
    def looped(x):
        for _ in range(2):
            x = x + 1
        return x

    x = torch.ones(2)
    with dy2st.enable(threshold=3):
        results = [affine(x), affine(x)]
        cold = dy2st.stats().runs
        results += [affine(x), looped(x)]
    results.append(affine(x))
    assert (cold, dy2st.stats().runs) == (0, 2)
    assert_same(results, [torch.full((2,), 3.0)] * 5)


def test_deep_recursion_does_not_overflow_the_c_stack():
    finished = run_python(
        """if True:
        import sys, dy2st
        sys.setrecursionlimit(10**6)
        def depth(n): return n and depth(n - 1) + 1
        with dy2st.enable(): assert depth(100_000) == 100_000
        depth = dy2st.compile(depth)
        try: assert depth(100_000) == 100_000
        except RecursionError: pass
        """
    )
    assert finished.returncode == 0, finished.stderr


def test_without_an_instruction_set_programs_run_eagerly_and_explain_says_why():
    source = """if True:
        import torch, dy2st
        report = dy2st.explain(lambda x: x + 1, torch.ones(1))
        print(report.result.item(), dy2st.stats().runs, report.breaks[0].cause)
        """
    assert run_python(source, DY2ST_ISA="none").stdout.startswith("2.0 0 ")
    assert "DY2ST_ISA" in run_python("import dy2st", DY2ST_ISA="sse").stderr


def test_importing_loads_no_tensor_library():
    source = "import sys, dy2st; print({'torch', 'numpy'} & set(sys.modules))"
    assert run_python(source).stdout == "set()\n"


def test_a_tracer_sees_every_line():
    fast, lines = dy2st.compile(affine), []
    fast(torch.ones(1))

    def tracer(frame, event, _):
        if frame.f_code is affine.__code__:
            lines.append(event)
        return tracer

    sys.settrace(tracer)
    try:
        fast(torch.ones(1))
    finally:
        sys.settrace(None)
    assert lines == ["call", "line", "return"] and dy2st.stats().runs == 1


@pytest.mark.parametrize("mode", ["compile", "global"])
def test_nothing_is_kept_alive(mode):
    source = """if True:
        class Net(Linear):
            def forward(self, x, extra):
                y = super().forward(x)
                return y + extra["shift"] if y.sum() > -1e9 else y
        """
    scope = {"Linear": nn.Linear}
    exec(source, scope)
    Net = scope.pop("Net")

    net, x = Net(3, 3), torch.ones(3)
    if mode == "global":
        dy2st.enable(threshold=1)
    fast = dy2st.compile(net) if mode == "compile" else net
    result = fast(x, {"shift": x})
    dy2st.disable()
    assert dy2st.stats().runs == 1
    watched = [weakref.ref(o) for o in (net, net.weight, x, result, Net, Net.forward.__code__)]
    del net, fast, x, result, Net
    gc.collect()
    gc.collect()
    assert [ref() for ref in watched] == [None] * len(watched)


def test_threads_share_a_compiled_function():
    def f(x, w):
        y = (x @ w).relu()
        return y * 2 if y[0, 0] > 0 else y - 1

    fast, w, wrong = dy2st.compile(f), torch.randn(96, 96), []

    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for i in range(100):
            x = torch.randn(40 + (i + seed) % 3, 96, generator=generator)
            if not torch.allclose(fast(x, w), f(x, w), atol=1e-3):
                wrong.append(seed)
            if i == 50:
                dy2st.reset()

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert not wrong and dy2st.stats().runs > 0


def test_past_its_budget_a_function_runs_eagerly():
    fast, x = dy2st.compile(lambda x, keys: x + len({**keys})), torch.zeros(1)
    for i in range(400):
        assert fast(x, dict.fromkeys(range(i))).item() == i
    assert dy2st.stats().compiles == 128
    assert "too many" in dy2st.explain(fast, x, {"other": 1}).breaks[0].cause
