"""python -m dy2st: runs a script under enable(), its top-level loops included."""

import __future__

import argparse
import ast
import builtins
import importlib.machinery
import itertools
import os
import sys
import types
import warnings
from typing import Any

from dy2st import _core, enable

FUTURE_FLAGS = __future__.annotations.compiler_flag | __future__.barry_as_FLUFL.compiler_flag


def has_loop(node: ast.AST) -> bool:
    """Whether the statement loops in the module's own frame."""
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return False
    return isinstance(node, (ast.For, ast.While)) or any(map(has_loop, ast.iter_child_nodes(node)))


def is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def run(statements: list[ast.stmt], path: str, flags: int, scope: dict[str, Any]) -> None:
    """Run statements in order. Each loop is a piece of its own, since it needs a new frame."""

    def build(tree: ast.Module | ast.Expression, mode: str) -> types.CodeType:
        with warnings.catch_warnings(action="ignore"):  # Compiling the whole file gave them.
            code: types.CodeType = compile(tree, path, mode, flags, dont_inherit=True)
            return code

    # A string that began a piece would become the module's docstring. None of them does anything.
    statements = [s for s in statements if not is_constant(s)]
    for loops, group in itertools.groupby(statements, has_loop):
        neighbours = list(group)
        for piece in [[loop] for loop in neighbours] if loops else [neighbours]:
            first = piece[0]
            if not loops:
                exec(build(ast.Module(piece, []), "exec"), scope)
            elif isinstance(first, ast.If):
                taken = eval(build(ast.Expression(first.test), "eval"), scope)
                run(first.body if taken else first.orelse, path, flags, scope)
            else:
                _core.run_module_code(build(ast.Module(piece, []), "exec"), scope)


def run_script(path: str, source: bytes) -> None:
    flags = compile(source, path, "exec", dont_inherit=True).co_flags & FUTURE_FLAGS
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, path)
    module = types.ModuleType(
        "__main__", ast.get_docstring(tree, clean=sys.version_info >= (3, 13))
    )
    vars(module).update(
        __file__=path,
        __cached__=None,
        __builtins__=builtins,
        __loader__=importlib.machinery.SourceFileLoader("__main__", path),
    )
    sys.modules["__main__"] = module
    enable()
    run(tree.body, path, flags, vars(module))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m dy2st", description="Run a script compiled.")
    parser.add_argument(
        "command", nargs=argparse.PARSER, metavar="script.py", help="and its arguments"
    )
    sys.argv = parser.parse_args().command
    path = os.path.abspath(sys.argv[0])
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        parser.error(f"cannot open {sys.argv[0]}: {error.strerror}")
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    try:
        run_script(path, source)
    except Exception as error:
        trace = error.__traceback__
        while trace is not None and trace.tb_frame.f_globals is globals():
            trace = trace.tb_next
        sys.excepthook(type(error), error.with_traceback(trace), trace)
        sys.exit(1)


if __name__ == "__main__":
    main()
