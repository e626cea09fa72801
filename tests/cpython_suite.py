"""Run CPython's own tests with and without enable(threshold=1), and list the outcomes that differ.

Each module runs three times, in a process of its own: eagerly, under enable(), and under enable()
with the switch that compiles functions that have no tensors.
"""

import argparse
import concurrent.futures
import contextlib
import importlib
import multiprocessing
import os
import sys
import tempfile
import unittest

import dy2st
from dy2st import _core

MODULES = """
    abc asyncgen augassign binop bool call class compare contains context contextlib coroutines
    dataclasses decorators defaultdict descr dict dictcomps dictviews dynamic enum enumerate
    except_star exception_variations exceptions extcall finalization frame fstring funcattrs
    functools generators genexps global grammar index isinstance iter iterlen keywordonlyarg list
    listcomps metaclass module named_expressions opcodes operator ordered_dict patma
    positional_only_arg property raise range richcmp scope set setcomps slice sort subclassinit
    super sys_setprofile sys_settrace traceback tuple types unpack unpack_ex weakref with yield_from
""".split()

# These measure the interpreter's own memory, and differ only if code with no tensors is compiled.
KNOWN = {
    "test.test_descr.ClassPropertiesAndMethods.test_slots": "counts objects, and guards add one",
    "test.test_descr.SharedKeyTests.test_subclasses": "sizes depend on instances never built",
}


def failures(name, mode):
    """The number of tests that ran, and the ids of those that failed."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(null, stream)
    suite = unittest.defaultTestLoader.loadTestsFromModule(importlib.import_module(name))
    result = unittest.TestResult()
    _core.set_test_switches(keeps_everything=mode == "everything")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with contextlib.nullcontext() if mode == "eager" else dy2st.enable(threshold=1):
            suite.run(result)
    return result.testsRun, {test.id() for test, _ in result.errors + result.failures}


def isolated(name, mode):
    context = multiprocessing.get_context("fork")
    with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
        try:
            return pool.submit(failures, name, mode).result()
        except concurrent.futures.process.BrokenProcessPool:
            return 0, {f"{name} crashed"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", nargs="*", default=MODULES, help="such as dict, for test_dict")
    total = different = 0
    for module in parser.parse_args().modules:
        count, want = isolated(f"test.test_{module}", "eager")
        total += count
        for mode in ("enable", "everything"):
            for test in sorted(isolated(f"test.test_{module}", mode)[1] ^ want):
                reason = KNOWN.get(test) if mode == "everything" else None
                different += reason is None
                print(f"{mode}: {test}", f"(known: {reason})" if reason else "", flush=True)
    print(f"{total} tests, {different} unexplained differences")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
