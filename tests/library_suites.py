"""Run NumPy's, SciPy's and scikit-learn's own tests with and without enable(threshold=1).

Each module runs twice, in a process of its own. The tests whose outcomes differ are listed.
"""

import argparse
import concurrent.futures
import contextlib
import multiprocessing
import os
import sys
import tempfile

import pytest

import dy2st

NUMPY = """
    _core.tests.test_api _core.tests.test_array_coercion
    _core.tests.test_casting_floatingpoint_errors _core.tests.test_einsum _core.tests.test_errstate
    _core.tests.test_function_base _core.tests.test_half _core.tests.test_indexing
    _core.tests.test_item_selection _core.tests.test_multiarray _core.tests.test_nep50_promotions
    _core.tests.test_numeric _core.tests.test_overrides _core.tests.test_regression
    _core.tests.test_scalar_methods _core.tests.test_scalarmath _core.tests.test_shape_base
    _core.tests.test_ufunc _core.tests.test_umath _core.tests.test_umath_complex
    fft.tests.test_pocketfft lib.tests.test_function_base linalg.tests.test_linalg
    random.tests.test_randomstate
"""
SCIPY = """
    cluster.tests.test_vq integrate.tests.test_quadrature interpolate.tests.test_polyint
    optimize.tests.test_zeros signal.tests.test_savitzky_golay signal.tests.test_windows
    stats.tests.test_entropy
"""
SKLEARN = """
    decomposition.tests.test_fastica metrics.tests.test_regression tests.test_naive_bayes
    preprocessing.tests.test_label mixture.tests.test_bayesian_mixture
"""
MODULES = [
    f"{package}.{name}"
    for package, names in {"numpy": NUMPY, "scipy": SCIPY, "sklearn": SKLEARN}.items()
    for name in names.split()
]

# By a test's name, without its parameters.
KNOWN = {
    "test___array___refcount": "counts references to a dtype, and guards hold one",
    "TestLogspace::test_subclass": "wants the same bits of pow as a subclass gets eagerly",
    "TestGeomspace::test_subclass": "wants the same bits of pow as a subclass gets eagerly",
    "TestRegression::test_repeated_square_consistency": "wants the same bits of a complex square",
    "TestBracketMethods::test_aps_collection": "wants a root of x ** (1 / 29) to the last bits",
    "test_ufunc_noncontiguous": "wants the same bits of complex cos, exp and log, compiled or not",
}


class Outcomes:
    """A pytest plugin that runs only the tests' own code compiled."""

    def __init__(self, compiles):
        self.compiles = compiles
        self.errors = {}

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self):
        with dy2st.enable(threshold=1) if self.compiles else contextlib.nullcontext():
            return (yield)

    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            crash = getattr(report.longrepr, "reprcrash", None)
            self.errors[report.nodeid.partition("::")[2]] = str(crash) if report.failed else None


def run(module, compiles, selection):
    """Each test's error or None, and how many compiled segments ran."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    outcomes = Outcomes(compiles)
    options = ["-m", "not slow", "-k", selection, "-p", "no:cacheprovider", "-c", os.devnull]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        pytest.main(["--pyargs", module, "--tb=line", *options], plugins=[outcomes])
    return outcomes.errors, dy2st.stats().runs


def isolated(*args):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        try:
            return pool.submit(run, *args).result()
        except concurrent.futures.process.BrokenProcessPool:
            return {}, 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES)
    parser.add_argument("-k", default="", help="pytest's selection of tests")
    options = parser.parse_args()
    total = different = 0
    for module in options.modules:
        want, _ = isolated(module, False, options.k)
        got, runs = isolated(module, True, options.k)
        print(f"{module}: {len(want)} tests, {runs} compiled runs", flush=True)
        total += len(want)
        if not want or got.keys() != want.keys():
            different += 1
            print("  crashed, or has no tests")
            continue
        for test in (test for test in want if (got[test] is None) != (want[test] is None)):
            reason = KNOWN.get(test.partition("[")[0])
            different += reason is None
            detail = f"known: {reason}" if reason else " ".join(str(got[test]).split())[:300]
            print(f"  {test}: {detail}", flush=True)
    print(f"{total} tests, {different} unexplained differences")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
