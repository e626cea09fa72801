"""Write docs/coverage.md from the tables of operators in the last build."""

import collections
import pathlib
import re

from dy2st import _core

PAGE = pathlib.Path(__file__).parent.parent / "docs" / "coverage.md"
SAVING = PAGE.parent.parent / "src" / "frameworks" / "torch" / "autograd" / "saving.def"
HEAD = """# Coverage

These are the calls that dy2st compiles, as functions, methods or attributes. Their in-place forms
are not listed apart. A function that is written in Python and is made of these, as most of
`torch.nn.functional` and much of NumPy is, compiles too. [Operators](operators.md) and
[NumPy](numpy.md) say which arguments are left out.

The calls in **bold** have compiled [gradients](operators.md#gradients), and so has every view of a
real tensor. Any other call is an eager op where its result requires grad.

`./dev python tools/write_coverage.py` writes this page from the tables in `src/frameworks/`.
"""
LIBRARY_CALLS = {
    "random": "Random (library calls)",
    "factorization": "Linear algebra and FFT (library calls)",
}
# What a row says only to find the function, and torch's internal spellings of its submodules.
OWNERS = re.compile(r"^(np|torch|array|scalar|_C|_nn|random\.\w+|_core\.\w+|)\.")
SUBMODULES = re.compile(r"^_(linalg|fft|special)\.\1_")


def shown(names):
    plain = {SUBMODULES.sub(r"\1.", OWNERS.sub("", name)) for name in names}
    repeats = {f"{name}_" for name in plain}
    repeats |= {f"__{kind}{name[2:]}" for name in plain if name.startswith("__") for kind in "ir"}
    return sorted(name for name in plain - repeats if not re.match(r"_[a-zA-Z]|opt_einsum", name))


def differentiated():
    """The names in each group of the list, which follow its first string."""
    groups = re.findall(r'^{"[^"]*",([^}]*)}', SAVING.read_text(), re.MULTILINE)
    return {name for names in groups for name in re.findall(r"\w+", names)}


def cell(name, with_gradients):
    plain = name.removeprefix("special.").replace(".", "_")
    is_bold = plain in with_gradients or plain.removesuffix("_") in with_gradients
    return f"**`{name}`**" if is_bold else f"`{name}`"


def page():
    libraries = collections.defaultdict(lambda: collections.defaultdict(list))
    for library, group, names in _core.coverage():
        libraries[library][group.removesuffix("_rows")] += names.split()
    lines = [HEAD]
    for library, groups in libraries.items():
        lines += [f"## {library}\n", "| Group | Calls |", "| --- | --- |"]
        with_gradients = differentiated() if library == "torch" else set()
        for group, names in sorted(groups.items()):
            title = LIBRARY_CALLS.get(group, group.replace("_", " ").capitalize())
            if cells := ", ".join(cell(name, with_gradients) for name in shown(names)):
                lines.append(f"| {title} | {cells} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
