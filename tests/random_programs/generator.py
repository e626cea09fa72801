"""Turns a seed into the source of a program: classes, functions, and calls of `main`.

Programs always end, since calls only go down a ranking: main, earlier functions, the functions
that are passed around as values, and last methods.
"""

import dataclasses
import enum
import functools
import itertools
import random
import re

from . import grammar

PLACEHOLDER = re.compile(r"(\$\$|\$|@)([a-z]+)")
KIND_OF = {name: kind for kind, names in grammar.NAMES.items() for name in names}
FIELDS = {"int": "self.n", "tensor": "self.t", "list": "self.xs"}
CLASSES = {"A": "Root", "B": "Root", "C": "A", "D": "Mixin, C"}


class Rank(enum.IntEnum):
    METHOD = 0
    VALUE = 1
    FUNCTION = 2


# The rank that code needs in order to use a kind, which may run other code.
NEEDS = {
    "object": Rank.VALUE,
    "function": Rank.FUNCTION,
    "iterator": Rank.FUNCTION,
    "call": Rank.FUNCTION,
    "generator": Rank.FUNCTION,
}


@functools.cache
def rank_needed(template):
    return max((NEEDS.get(kind, 0) for _, kind in PLACEHOLDER.findall(template)), default=0)


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    required: list[str]
    optional: list[str]
    is_generator: bool


@dataclasses.dataclass(frozen=True)
class Scope:
    rank: Rank = Rank.FUNCTION
    depth: int = 2  # Of the blocks that may still be opened.
    locals: tuple[str, ...] = ()  # Its own and those of enclosing functions.
    writable: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()
    exits: tuple[str, ...] = ()  # The statements that leave it: return, yield, break, continue.
    is_risky: bool = False  # Whether a handler is near.

    def replace(self, **changes):
        return Scope(**{**vars(self), **changes})


def indent(text):
    return "    " + text.replace("\n", "\n    ")


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.numbers = itertools.count()
        self.break_rate = self.random.choice([0, 0, 0.03, 0.12])
        self.raise_rate = self.random.choice([0, 0.01, 0.04])

    def chance(self, probability):
        return self.random.random() < probability

    def some(self, items, most):
        return self.random.sample(items, min(len(items), self.random.randint(0, most)))

    def template(self, forms, scope):
        while True:
            choices = forms.usual
            if forms.breaking and self.chance(self.break_rate):
                choices = forms.breaking
            elif forms.raising and self.chance(0.2 if scope.is_risky else self.raise_rate):
                choices = forms.raising
            template = self.random.choice(choices)
            if rank_needed(template) <= scope.rank:
                return template

    def fill(self, template, scope, depth=2):
        def expand(match):
            sign, kind = match.groups()
            if sign == "@":
                return self.place(kind, scope)
            if kind not in ("block", "risky", "loop"):
                return self.expression(kind, scope, depth if sign == "$" else 0)
            exits = ("break", "continue") * 2 if kind == "loop" else ()
            inner = scope.replace(
                depth=scope.depth - 1, exits=scope.exits + exits, is_risky=kind == "risky"
            )
            block = indent(self.block(inner, self.random.randint(1, 2)))
            line = template[: match.start()].rpartition("\n")[2]
            if line.isspace():
                return block.lstrip()
            return "\n" + (indent(block) if line.startswith(" ") else block)

        return PLACEHOLDER.sub(expand, template)

    def place(self, kind, scope):
        names = grammar.NAMES[kind]
        places = [name for name in names if name in scope.writable] * 3 + [f"state.{names[0]}"]
        if "self" in scope.locals and kind in FIELDS:
            places.append(FIELDS[kind])
        return self.random.choice(places)

    def expression(self, kind, scope, depth):
        if kind in ("call", "generator"):
            is_generator = kind == "generator"
            callees = [f for f in scope.functions if f.is_generator == is_generator]
            if callees:
                return self.call(self.random.choice(callees), scope, depth - 1)
            kind = "ints" if is_generator else "int"
        if depth > 0 and kind in grammar.EXPRESSIONS and self.chance(0.55):
            if kind == "function":
                scope = scope.replace(rank=Rank.VALUE)
            return self.fill(self.template(grammar.EXPRESSIONS[kind], scope), scope, depth - 1)
        if kind in grammar.NAMES and self.chance(0.3):
            return self.place(kind, scope)
        return self.random.choice(grammar.NAMES.get(kind, []) + grammar.LITERALS.get(kind, []))

    def call(self, function, scope, depth):
        names = function.required + self.some(function.optional, 2)
        values = [self.expression(KIND_OF[name], scope, depth) for name in names]
        count = self.random.randint(0, len(function.required))
        positional, named = values[:count], list(zip(names, values, strict=True))[count:]
        keywords = [f"{name}={value}" for name, value in named]
        if self.chance(0.2):
            positional = [f"*[{', '.join(positional)}]"]
        if self.chance(0.2):
            keywords = ["**{" + ", ".join(f"{name!r}: {value}" for name, value in named) + "}"]
        return f"{function.name}({', '.join(positional + keywords)})"

    def block(self, scope, length):
        statements = []
        for _ in range(length):
            if scope.depth > 0 and scope.rank == Rank.FUNCTION and self.chance(0.08):
                source, scope = self.definition(scope)
            elif scope.depth > 0 and self.chance(0.25):
                template = self.template(grammar.COMPOUND_STATEMENTS, scope)
                source = self.fill(template.replace("#", str(next(self.numbers))), scope)
            elif self.chance(min(0.3, 0.06 * len(scope.exits))):
                source = self.fill(f"if $test: {self.random.choice(scope.exits)}", scope)
            else:
                source = self.fill(self.template(grammar.SIMPLE_STATEMENTS, scope), scope)
            statements.append(source)
        return "\n".join(statements)

    def body(self, outer, parameters, length, exits):
        """A function's indented body. The first of `exits` ends it."""
        others = [name for name in KIND_OF if name not in parameters]
        global_names = self.some(others, 3)
        shared = self.some([n for n in others if n in outer.locals and n not in global_names], 4)
        scope = outer.replace(
            locals=(*(name for name in outer.locals if name not in global_names), *parameters),
            writable=(*parameters, *global_names, *shared),
            exits=exits,
            is_risky=False,
        )
        declarations = {"global": global_names, "nonlocal": shared}
        lines = [f"{word} {', '.join(names)}" for word, names in declarations.items() if names]
        return indent("\n".join([*lines, self.block(scope, length), self.fill(exits[0], scope)]))

    def definition(self, scope):
        """A function, and the scope that can call it."""
        name, inner = f"function{next(self.numbers)}", scope.replace(depth=scope.depth - 1)
        length = self.random.randint(1, 3)
        if scope.locals and self.chance(0.3):
            body = self.body(inner.replace(rank=Rank.VALUE), ["i"], length, ("return $int",))
            return f"def {name}(i):\n{body}\n{self.place('function', scope)} = {name}", scope

        names = self.some(list(KIND_OF), 4)
        count = self.random.randint(0, len(names))
        function = Function(name, names[:count], names[count:], self.chance(0.3))
        parameters = function.required + self.some(["*rest"], 1)
        parameters += [f"{n}={self.expression(KIND_OF[n], scope, 0)}" for n in function.optional]
        parameters += self.some(["**options"], 1)
        exits = ("return $int",)
        if function.is_generator:
            exits = ("yield $int",) * 2 + ("@any = yield $int", "@any = yield from $ints")
            exits += ("return $any",)
        source = f"def {name}({', '.join(parameters)}):\n{self.body(inner, names, length, exits)}"
        return source, scope.replace(functions=(*scope.functions, function))

    def class_definition(self, name):
        members = ["__slots__ = 'n', 't', 'xs'" if name == "B" else "pass"]
        for method in self.some(list(grammar.METHODS), 2) if self.chance(0.5) else []:
            parameters, results = grammar.METHODS[method]
            exits = (f"return {self.random.choice(results)}",)
            body = self.body(Scope(Rank.METHOD, depth=0), parameters.split(", "), 1, exits)
            members.append(f"def {method}({parameters}):\n{body}")
        return f"class {name}({CLASSES[name]}):\n" + indent("\n".join(members))

    def program(self):
        scope = Scope()
        reset = self.fill("reset($class, $class)", scope)
        parts = [*map(self.class_definition, CLASSES), reset]
        for _ in range(self.random.randint(0, 2)):
            source, scope = self.definition(scope)
            parts.append(source)

        names = ["x", *self.some([name for name in KIND_OF if name != "x"], 7)]
        body = self.body(scope, names, self.random.randint(2, 6), ("return $any, x + $tensor",))
        parts.append(f"def main({', '.join(names)}):\n    x = x - 1\n{body}")
        is_about_aliases, first_shared = self.chance(0.3), self.random.randrange(2)
        for call in range(3 if is_about_aliases else 5):
            if is_about_aliases:
                parts += [reset, f"pair_up({call % 2 == first_shared})"]
            elif call > 0:
                parts += [reset] if self.chance(0.8) else []
                parts += [self.fill(change, scope) for change in self.some(grammar.CHANGES, 3)]
            parts.append(f"check({', '.join(names)})")
        return "\n".join(parts) + "\n"


def generate(seed):
    return Generator(seed).program()
