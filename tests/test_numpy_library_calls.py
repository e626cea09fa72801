"""Random draws, factorizations and Fourier transforms, which a plan has NumPy itself make."""

import signal
import threading
import tracemalloc
import types

import numpy as np
import pytest
from numpy_oracle import check, check_calls, check_outcomes, program, sample

import dy2st

DRAWS = """
    random() random(3) random((2,3)) standard_normal(4) standard_exponential() standard_cauchy(2)
    uniform() uniform(-1,x) uniform(size=(2,2)) normal(x,2.0) normal(x[0],scale=2) laplace(size=2)
    lognormal(0,x) exponential(x[1],3) gamma(2.0) gamma(x,x) beta(1,2,size=3) chisquare(3) power(x)
    poisson(3.0) poisson(x) binomial(9,0.5,4) geometric(0.5) dirichlet(x,2) multinomial(5,x/x.sum())
    choice(5) choice(5,3,replace=False) choice(x) choice(x,(2,2),p=x/x.sum()) choice([3,5,7])
    permutation(4) permutation(x) shuffle(x) shuffle(x[::2])
""".split()
LEGACY = """
    rand() rand(2,3) randn() randn(3) randint(9) randint(2,9,3) randint(9,dtype=np.int32)
""".split()
MODERN = """
    integers(9) integers(2,9,3,endpoint=True) integers(9,size=2,dtype=np.uint8)
    random(3,dtype=np.float32)
""".split()


def check_draws(source, generator, compiles=True):
    """The draws after it show that the stream is where eager leaves it."""
    check(
        f"drawn = {source}; drawn, x * 2, y.standard_normal(3)",
        np.array([1.0, 2.0, 3.0]),
        generator,
        compiles=compiles,
        exact=True,
    )
    assert dy2st.stats().library_calls >= 2 or not compiles


@pytest.mark.parametrize("draw", DRAWS + LEGACY)
def test_random_state(draw):
    check_draws(f"y.{draw}", np.random.RandomState(3))


@pytest.mark.parametrize("draw", DRAWS + MODERN)
def test_generator(draw):
    check_draws(f"y.{draw}", np.random.default_rng(3))


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
@pytest.mark.parametrize("kind", [np.random.RandomState, np.random.Generator])
def test_a_failed_run_puts_the_stream_back(kind, bits):
    # An odd number of normal draws leaves a spare one, and float32 draws half a word.
    source = "y.standard_normal(3), y.choice(5), 1 / (x - 1)"
    check_draws(source, kind(getattr(np.random, bits)(3)), compiles=False)
    assert dy2st.stats().compiles == 1 and dy2st.stats().runs == 0


def test_the_global_stream_in_a_loop():
    def walk(steps):
        position, path = 0.0, np.empty(steps)
        for i in range(steps):
            if np.random.rand() < 0.5:
                position += np.random.randn()
            path[i] = position
        return path

    dy2st.reset()
    results = []
    for f in (walk, dy2st.compile(walk, fullgraph=True)):
        np.random.seed(1)
        results.append((f(300), np.random.rand()))
    np.testing.assert_equal(*results)
    stats = dy2st.stats()
    assert (stats.runs, stats.exits) == (1, 0) and 400 < stats.library_calls < 500
    (event, _) = dy2st.explain(walk, 300).library_calls
    assert (event.file, event.cause, event.times) == (__file__, "rand", 300)


FACTORIZATIONS = """
    solve(a,x) solve(a,x.reshape(-1,4)[0]) inv(a) cholesky(a) pinv(x[...,:3]) det(a) slogdet(a)
    eigvalsh(a) eigh(a) eigh(a).eigenvectors svd(x[...,:3]) svd(x[...,:3],full_matrices=False)
    svd(x,compute_uv=False) svdvals(x) qr(x[...,:3]) qr(x[...,:3],mode="complete")
    inv(x.mT[...,::-1])
""".split()


@pytest.mark.parametrize("call", FACTORIZATIONS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128"])
def test_factorizations(call, dtype):
    for shape in [(4, 4), (2, 4, 4)]:
        x = sample(shape, dtype)
        check(f"a = y; np.linalg.{call}", x, x @ x.conj().mT + np.eye(4, dtype=dtype))
        assert dy2st.stats().library_calls == 1


TRANSFORMS = """
    fft(x) ifft(x,5) fft(x,axis=0) rfft(x.real) irfft(x) irfft(x,7,0) hfft(x) ihfft(x.real) fft2(x)
    ifft2(x,(3,5)) fftn(x) ifftn(x,axes=(0,2)) rfft2(x.real) irfft2(x) rfftn(x.real) irfftn(x)
    fft(x,norm="ortho") fft(x[1,2,::-1])
""".split()


@pytest.mark.parametrize("call", TRANSFORMS)
@pytest.mark.parametrize("dtype", ["float64", "float32", "complex128", "int64"])
def test_transforms(call, dtype):
    check(f"np.fft.{call}", sample((3, 4, 6), dtype))
    assert dy2st.stats().library_calls == 1


def test_sizes_may_vary():
    source = "np.fft.irfft(np.fft.rfft(x[0]) * 2, len(x)) + np.linalg.solve(x, x[1])"
    check_calls(source, [(sample((n, n)),) for n in (4, 7, 10)])


def test_errors_and_warnings_are_numpys():
    good, singular, huge = sample((3, 3)), np.ones((3, 3)), np.eye(3) * 1e200
    check_outcomes("x += 1; x -= 1; np.linalg.inv(x) * 2", [(good,), (singular,), (good,)])
    check_outcomes("np.linalg.det(x) + 1", [(good,), (huge,), (good,)])
    quiet = 'with np.errstate(over="ignore"):\n  d = np.linalg.det(x)\nd + 1'
    check(quiet, huge)


def test_a_draw_warns_once():
    check_outcomes(
        "y.uniform(-x * 1e307, x * 3e307)", [(np.arange(1.0, 6), np.random.default_rng())]
    )


def in_two_threads(first, second):
    threads = [threading.Thread(target=work) for work in (first, second)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


def test_threads_lose_no_update_across_a_call():
    @dy2st.compile
    def step(state, generator):
        noise = generator.random(20_000)
        state.count += 1
        return noise * 2

    def work():
        generator = np.random.default_rng(0)
        for _ in range(100):
            step(state, generator)

    dy2st.reset()
    state = types.SimpleNamespace(count=0)
    in_two_threads(work, work)
    assert state.count == 200 and dy2st.stats().runs > 0


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failed_run_takes_back_no_other_threads_draws():
    f = dy2st.compile(program("r = y.random(20_000); np.log(r - x), r[:50]", 2))
    generator, seen, is_done = np.random.default_rng(0), [], threading.Event()

    def fail_at_times():
        for i in range(40):
            seen.extend(f(np.array(i % 2 * 1.0), generator)[1].tolist())
        is_done.set()

    def draw():
        while not is_done.wait(1e-4):
            seen.append(generator.random())

    dy2st.reset()
    in_two_threads(fail_at_times, draw)
    assert len(set(seen)) == len(seen) and dy2st.stats().compiles > 0


def test_a_signal_handlers_error_reaches_the_programs_handler():
    def interrupt(*_):
        raise ValueError("interrupted")

    def f(x):
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            while x[0, 0] > -100:
                x = np.linalg.inv(x)
        except ValueError as error:
            return str(error)

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        assert dy2st.compile(f)(np.eye(2)) == "interrupted"
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("bits", ["MT19937", "PCG64", "Philox"])
@pytest.mark.parametrize(
    "bounds", ["1", "2", "5", "-3,1000", "2**31-1", "-2**31,2**31-1", "2**31", "-5,2**40", "7,8"]
)
def test_single_legacy_integers(bits, bounds):
    generator = np.random.RandomState(getattr(np.random, bits)(3))
    check_draws(f"[y.randint({bounds}) for _ in range(20)]", generator)


@pytest.mark.parametrize("bounds", ["0", "-1", "3,3", "4,2"])
def test_an_empty_range_of_integers_raises(bounds):
    check_draws(f"y.randint({bounds})", np.random.RandomState(3), compiles=False)


@pytest.mark.parametrize(
    "source",
    [
        "np.sort(x), x + 1",
        "a = np.sort(x); a, a.copy(), np.sort(x), a[1:], a + 1",
        "a = np.sort(x); b = a.copy(); a[0] = 5; a, b",
        "a = np.fft.rfft(x.reshape(4, -1)); a, a.real * 2",
        "np.sort(x).reshape(4, -1).copy(), x + 1",
    ],
)
def test_large_results_are_separate_arrays(source):
    check(source, sample((40_000,)), exact=True)
    assert dy2st.stats().library_calls > 0


def test_a_large_result_is_not_copied():
    draw = dy2st.compile(lambda generator: generator.random(1_000_000), fullgraph=True)
    generator = np.random.default_rng(0)
    draw(generator)
    tracemalloc.start()
    result = draw(generator)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.nbytes <= peak < 1.5 * result.nbytes
