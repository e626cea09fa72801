"""Shows a function beside its translation."""

import ast
import itertools
import textwrap
from dataclasses import dataclass

_LEAST_WIDTH = 40
_RULE = " | "


@dataclass
class _Config:
    screen_width: int = 160
    display: bool = False


_config = _Config()


def set_display_config(screen_width: int, display: bool) -> None:
    """With `display`, each layer that is made from now on prints its source and its translation."""
    if not isinstance(screen_width, int) or isinstance(screen_width, bool):
        raise TypeError(f"screen_width must be an int, not {type(screen_width).__name__}")
    if screen_width < _LEAST_WIDTH:
        raise ValueError(f"screen_width must be at least {_LEAST_WIDTH}, not {screen_width}")
    if not isinstance(display, bool):
        raise TypeError(f"display must be True or False, not {display!r}")
    _config.screen_width, _config.display = screen_width, display


def statement_lines(tree: ast.AST) -> list[int]:
    """Where each statement starts, in an order that depends only on the tree's form."""
    return [node.lineno for node in ast.walk(tree) if isinstance(node, ast.stmt)]


class Listing:
    """Blocks of the original's lines, each with the lines that it became."""

    def __init__(self, lines: list[str], starts: list[int], tree: ast.FunctionDef) -> None:
        self.text = ast.unparse(tree)
        origins = dict(
            zip(statement_lines(ast.parse(self.text)), statement_lines(tree), strict=True)
        )
        made: dict[int, list[str]] = {start: [] for start in sorted(starts)}
        origin = tree.lineno
        for number, line in enumerate(self.text.splitlines(), 1):
            origin = origins.get(number, origin)
            made[origin] += [line] if line else []
        ends = [*list(made)[1:], (tree.end_lineno or origin) + 1]
        self.blocks = [
            ([line.rstrip()[tree.col_offset :] for line in lines[start - 1 : end - 1]], made[start])
            for start, end in zip(made, ends, strict=True)
        ]

    def show(self) -> None:
        if not _config.display:
            return
        width = (_config.screen_width - len(_RULE)) // 2

        def wrapped(lines: list[str]) -> list[str]:
            pieces = []
            for line in lines:
                indent = " " * min(len(line) - len(line.lstrip()) + 4, width // 2)
                pieces += textwrap.wrap(line, width, subsequent_indent=indent) or [""]
            return pieces

        for left, right in [(["original"], ["translated"]), (["-" * width],) * 2, *self.blocks]:
            for one, other in itertools.zip_longest(wrapped(left), wrapped(right), fillvalue=""):
                print(f"{one:{width}}{_RULE}{other}".rstrip())
