"""What a plan has torch itself do, and memory that torch shares with NumPy."""

import contextlib
import functools
import multiprocessing
import threading

import numpy as np
import pytest
import torch
from support import assert_matches_eager
from torch_oracle import check, check_calls, check_outcomes, sample

import dy2st


@contextlib.contextmanager
def seeded():
    torch.default_generator.manual_seed(5)
    yield


def without_other_threads(test):
    """Runs it in a child, which has none of the threads that earlier tests' libraries left."""

    @functools.wraps(test)
    def forked(**arguments):
        def run():
            torch.set_num_threads(1)
            test(**arguments)

        child = multiprocessing.get_context("fork").Process(target=run)
        child.start()
        child.join()
        assert child.exitcode == 0

    return pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")(forked)


DRAWS = """
    torch.rand(3) torch.randn(2,20) torch.randn((2,3),dtype=torch.float64) torch.randint(9,(4,))
    torch.randint(2,9,()) torch.randperm(7) torch.normal(x,2.0) torch.normal(x,x.abs())
    torch.normal(0.0,2.0,(3,)) torch.rand_like(x.T) torch.randn_like(x[::2]) torch.randint_like(x,9)
    torch.bernoulli(x.sigmoid()) torch.poisson(x.abs()) torch.multinomial(x.abs(),2)
    x.uniform_(-1,2) x.T.normal_() x[1].exponential_() x.bernoulli_(0.2) x.random_(0,9) x.cauchy_()
    x.log_normal_(0,1) F.dropout(x,0.3) F.dropout(x.T,0.5,inplace=True) F.dropout1d(x,0.5)
    F.gumbel_softmax(x)
""".split()


@pytest.mark.parametrize("draw", DRAWS)
def test_draws_keep_eagers_stream(draw):
    check(f"drawn = {draw}; drawn, torch.rand(2) * 2", sample((4, 6)), mode=seeded)
    assert dy2st.stats().library_calls == 2


@contextlib.contextmanager
def another_thread(work=lambda: None):
    is_done = threading.Event()

    def run():
        while not is_done.wait(1e-4):
            work()

    thread = threading.Thread(target=run)
    thread.start()
    try:
        yield
    finally:
        is_done.set()
        thread.join()


@pytest.mark.parametrize("company", [contextlib.nullcontext, another_thread])
def test_a_failed_run_puts_the_streams_back(company):
    def f(x, index):
        noise = torch.randn(3) + torch.rand(3, generator=generator)
        return (x + noise)[index]

    outcomes = []
    for function in (f, dy2st.compile(f)):
        generator = torch.Generator().manual_seed(1)
        with seeded(), company():
            first = function(torch.ones(3), torch.tensor([1]))
            with pytest.raises(IndexError):
                function(torch.ones(3), torch.tensor([7]))
            outcomes.append((first, torch.rand(2), torch.rand(2, generator=generator)))
    torch.testing.assert_close(*outcomes)
    assert dy2st.stats().library_calls > 0


@without_other_threads
def test_draws_in_a_loop():
    source = "while x.sum() < 100:\n  x = x + torch.rand_like(x)\nx, torch.rand(1)"
    check(source, sample((3,)), mode=seeded)
    assert dy2st.stats().exits == 0 and dy2st.stats().library_calls > 50


def test_a_draw_beside_other_threads():
    with another_thread():
        check("x * 2 + torch.rand(3)", sample((3,)), mode=seeded)
    assert (dy2st.stats().exits, dy2st.stats().library_calls) == (0, 1)


def test_a_failed_run_does_not_take_back_another_threads_draws():
    dy2st.reset()
    f = dy2st.compile(lambda index: torch.rand(1 << 21)[index])
    f(torch.tensor([0]))
    drawn = []
    with seeded(), another_thread(lambda: drawn.append(torch.randint(1 << 62, ()).item())):
        for _ in range(3):
            with pytest.raises(IndexError):
                f(torch.tensor([1 << 22]))
    assert len(set(drawn)) == len(drawn) and dy2st.stats().library_calls == 1


FACTORIZATIONS = """
    linalg.solve(y,x) linalg.solve(y,x[...,0]) linalg.solve_triangular(y.triu(),x,upper=True)
    cholesky_solve(x,y.tril()) linalg.inv(y) inverse(x.mT) linalg.cholesky(y)
    cholesky_inverse(y.tril()) linalg.det(y) logdet(y) linalg.slogdet(y) linalg.eigvalsh(y)
    linalg.eigh(y) linalg.svdvals(x) linalg.svd(x[...,:3]) linalg.svd(x[...,:3],full_matrices=False)
    linalg.qr(x[...,:3]) linalg.pinv(x[...,:3]) fft.fft(x) fft.ifft(torch.fft.fft(x),6) fft.rfft(x)
    fft.irfft(torch.fft.rfft(x)) fft.fft2(x) fft.rfft2(x) fft.irfft2(torch.fft.rfft2(x)) fft.fftn(x)
    fft.rfftn(x)
""".split()


@pytest.mark.parametrize("call", FACTORIZATIONS)
def test_factorizations_and_transforms(call):
    for shape, dtype in [((4, 4), torch.float64), ((2, 4, 4), torch.float32)]:
        x = sample(shape, dtype)
        check(f"torch.{call}", x, x @ x.mT + torch.eye(4))
        assert dy2st.stats().library_calls > 0


def test_sizes_may_vary():
    calls = [(sample((n, n), torch.float64),) for n in (3, 5, 8)]
    check_calls("torch.linalg.solve(x, x[0] + 1) * 2", calls)


def test_errors_are_torchs():
    check_outcomes("x.mul_(2); torch.linalg.inv(x)", [(sample((3, 3)),), (torch.ones(3, 3),)])


def test_memory_shared_with_numpy():
    def f(x, a):
        own = x.numpy()
        own[1:] += 1
        torch.from_numpy(a)[0] = x.sum()
        made = torch.from_numpy(np.sqrt(a) * 2)
        return x * np.sqrt(4.0), (made.add_(1) / a[1]).numpy(), made[1:]

    assert_matches_eager(f, (torch.arange(4.0), np.arange(3.0)))
    x = torch.zeros(3)
    view = dy2st.compile(lambda x: x.mul_(2).numpy()[1:], fullgraph=True)(x)
    view += 1
    assert x.tolist() == [0, 1, 1]


def test_arguments_that_share_memory():
    def f(x, a):
        a += 1
        return x * 2

    x, compiled = torch.zeros(3), dy2st.compile(f)
    assert compiled(x, np.zeros(3, np.float32)).tolist() == [0] * 3
    assert compiled(x, x.numpy()).tolist() == [2] * 3


@pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])
@pytest.mark.parametrize(
    "source",
    [
        "torch.linalg.inv(x), x + 1",
        "a = torch.linalg.inv(x); a, a.clone(), a[1:], torch.linalg.inv(x)",
        "a = torch.linalg.inv(x); b = a.clone(); a[0] += 1; a, b",
        "*torch.linalg.qr(x), x + 1",
        "torch.fft.irfft(torch.fft.rfft(x) * 2)",
    ],
)
def test_large_results_are_separate_tensors(source, mode):
    check(source, sample((160, 160), torch.float64) + 50 * torch.eye(160), mode=mode)
    assert dy2st.stats().library_calls > 0
