"""Write docs/coverage.md from the tables of operators in the last build."""

import collections
import pathlib
import re

from dy2st import _core

PAGE = pathlib.Path(__file__).parent.parent / "docs" / "coverage.md"
HEAD = """# Coverage

These are the calls that dy2st compiles, as functions, methods or attributes. Their in-place forms
are not listed apart. A function that is written in Python and is made of these, as most of
`torch.nn.functional` and much of NumPy is, compiles too. [Operators](operators.md) and
[NumPy](numpy.md) say which arguments are left out.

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
    return sorted(name for name in plain - repeats if not re.match(r"_[a-zA-Z]", name))


def page():
    libraries = collections.defaultdict(lambda: collections.defaultdict(list))
    for library, group, names in _core.coverage():
        libraries[library][group.removesuffix("_rows")] += names.split()
    lines = [HEAD]
    for library, groups in libraries.items():
        lines += [f"## {library}\n", "| Group | Calls |", "| --- | --- |"]
        for group, names in sorted(groups.items()):
            title = LIBRARY_CALLS.get(group, group.replace("_", " ").capitalize())
            if cells := ", ".join(f"`{name}`" for name in shown(names)):
                lines.append(f"| {title} | {cells} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page())
