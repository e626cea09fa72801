"""How much enable() slows programs that use no tensors: python -m bench.overhead."""

import ast
import configparser
import copy
import difflib
import fractions
import inspect
import io
import json
import pprint
import random
import statistics
import textwrap
import time
import tokenize

import dy2st

ROUNDS = 9
SOURCE = inspect.getsource(difflib)
LINES = SOURCE.splitlines()
TREE = ast.parse(SOURCE)
RECORDS = [{"id": i, "tags": list(range(i % 9)), "name": {"text": str(i)}} for i in range(1500)]
SETTINGS = "".join(f"[s{i}]\na = {i}\nb = %(a)s\n" for i in range(1000))


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def read_settings():
    parser = configparser.ConfigParser()
    parser.read_string(SETTINGS)
    return [parser[section]["b"] for section in parser.sections()]


def shuffled_lines():
    return random.Random(0).sample(LINES[:90], 90)


PROGRAMS = {
    "difflib": lambda: list(difflib.ndiff(LINES[:90], [line[1:] for line in shuffled_lines()])),
    "ast": lambda: (ast.unparse(TREE), ast.dump(TREE)),
    "pprint": lambda: pprint.pformat(RECORDS),
    "deepcopy": lambda: copy.deepcopy(RECORDS),
    "json": lambda: list(json.JSONEncoder(indent=1).iterencode(RECORDS)),
    "tokenize": lambda: list(tokenize.generate_tokens(io.StringIO(SOURCE).readline)),
    "textwrap": lambda: textwrap.wrap(SOURCE),
    "fractions": lambda: sum(fractions.Fraction(i % 7, i % 11 + 1) for i in range(10_000)),
    "configparser": read_settings,
}


def seconds(program):
    program()  # CPython specializes its bytecode afresh when the hook comes or goes.
    began = time.perf_counter()
    program()
    return time.perf_counter() - began


def slowdown(program):
    plain, hooked = [], []
    for _ in range(ROUNDS):
        plain.append(seconds(program))
        with dy2st.enable():
            hooked.append(seconds(program))
    return statistics.median(hooked) / statistics.median(plain)


def main():
    ratios = []
    for name, program in PROGRAMS.items():
        ratios.append(slowdown(program))
        print(f"{name:16}{ratios[-1]:.2f}x")
    print(f"{'geometric mean':16}{statistics.geometric_mean(ratios):.2f}x")
    print(f"{'fib':16}{slowdown(lambda: fib(24)):.2f}x")


if __name__ == "__main__":
    main()
