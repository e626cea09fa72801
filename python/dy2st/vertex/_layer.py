"""Layer and translate(), which run the three passes."""

import os
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import torch

from dy2st._compile import skip
from dy2st.vertex import _rows
from dy2st.vertex._display import Listing, statement_lines
from dy2st.vertex._ranges import infer
from dy2st.vertex._rewrite import rewrite
from dy2st.vertex._source import Source, TranslationError
from dy2st.vertex._syntax import check


@skip
def _translated(function: Callable[..., Any]) -> Any:
    """The new function, which has its Listing and its file's text as attributes."""
    if hasattr(function, "_dy2st_listing"):
        return function
    source = Source(function)
    starts, rows = statement_lines(source.tree), source.fresh("rows")
    tree = rewrite(source, infer(source, check(source)), rows)
    made: Any = source.build(tree, {rows: _rows})
    made._dy2st_listing = listing = Listing(source.lines, starts, tree)
    made._dy2st_text = f"from dy2st.vertex import _rows as {rows}\n\n\n{listing.text}\n"
    return made


def translate(
    obj: object, method_name: str, translate_path: str | os.PathLike[str] | None = None
) -> None:
    """Replace a method of this one object by its translation.

    With a path, the translation's source is also written to that file. If the path is a folder, the
    file is named after the class and the method.
    """
    method = getattr(obj, method_name)
    if not callable(method):
        raise TypeError(f"{method_name} is not a method, but a {type(method).__name__}")
    is_bound = isinstance(method, types.MethodType)
    made = _translated(method.__func__ if is_bound else method)
    if translate_path is not None:
        path = Path(translate_path)
        path = path / f"{type(obj).__name__}_{method_name}.py" if path.is_dir() else path
        path.write_text(made._dy2st_text, encoding="utf-8")
    setattr(obj, method_name, types.MethodType(made, method.__self__) if is_bound else made)
    made._dy2st_listing.show()


class Layer(torch.nn.Module):
    """A module whose `forward` is a vertex program. It is translated when the first one is made."""

    # Unlike __init__, this also runs when a layer is unpickled.
    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        owners = [c for c in cls.__mro__ if "forward" in vars(c) and c is not torch.nn.Module]
        for owner in owners:
            forward = vars(owner)["forward"]
            try:
                # Any write to a class would drop the code that was compiled for its layers.
                if issubclass(owner, Layer) and (made := _translated(forward)) is not forward:
                    owner.forward = made
            except TranslationError:
                # One that is overridden may be a placeholder.
                if owner is owners[0]:
                    raise
        return super().__new__(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if listing := getattr(self.forward, "_dy2st_listing", None):
            listing.show()
