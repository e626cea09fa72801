"""The notation of the grammars.

`$kind` stands for an expression of that kind, `@kind` for a place that can be assigned one, and
`$$kind` for a name or a literal. In statements, `$block` and `$loop` are indented blocks, and `#`
is a number that makes a name unique. Inside a loop over `k#`, `$counter` may be that name.
"""

from typing import NamedTuple


class Forms(NamedTuple):
    usual: list[str]
    breaking: list[str]  # These cannot be captured, or are not meant to be in that grammar.
    raising: list[str]  # These are likely to raise.

    def __add__(self, other):
        return Forms(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


def forms(usual, breaking="", raising="", separator=";"):
    """Split each text into templates."""
    texts = (usual, breaking, raising)
    parts = [text.replace("\n    ", "\n").split(separator) for text in texts]
    return Forms(*([form.strip() for form in part if form.strip()] for part in parts))


class Grammar(NamedTuple):
    names: dict[str, list[str]]  # A name holds one kind of value, whichever scope it is in.
    literals: dict[str, list[str]]
    expressions: dict[str, Forms]
    simple_statements: Forms
    compound_statements: Forms
    changes: list[str]  # Between calls. Each invalidates something that a segment may rely on.

    def __add__(self, other):
        """Both grammars' forms. A kind that they share has the same names in each."""

        def join(ours, theirs):
            if not isinstance(ours, dict):
                return ours + theirs
            return (
                ours | theirs | {kind: ours[kind] + theirs[kind] for kind in ours.keys() & theirs}
            )

        return Grammar(self.names | other.names, *map(join, self[1:], other[1:]))
