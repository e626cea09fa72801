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

from .flow_grammar import FLOW
from .python_grammar import METHODS, PYTHON
from .shape_grammar import SHAPES

PLACEHOLDER = re.compile(r"(\$\$|\$|@)([a-z]+)")
COUNTER = re.compile(r"\bk\d+\b")
KIND_OF = {name: kind for kind, names in (PYTHON + FLOW + SHAPES).names.items() for name in names}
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
    "apply": Rank.FUNCTION,
    "generator": Rank.FUNCTION,
}

# The kinds that are calls of the program's functions, and what stands in when it has none.
CALLS = {"call": "int", "apply": "tensor", "generator": "ints"}
USES = {"call": "@int = $call", "apply": "@tensor = $apply", "generator": "@set = set($generator)"}


@functools.cache
def rank_needed(template):
    return max((NEEDS.get(kind, 0) for _, kind in PLACEHOLDER.findall(template)), default=0)


@dataclasses.dataclass(frozen=True)
class Function:
    name: str
    required: list[str]
    optional: list[str]
    kind: str  # Of CALLS.


@dataclasses.dataclass(frozen=True)
class Scope:
    rank: Rank = Rank.FUNCTION
    depth: int = 2  # Of the blocks that may still be opened.
    locals: tuple[str, ...] = ()  # Its own and those of enclosing functions.
    writable: tuple[str, ...] = ()
    functions: tuple[Function, ...] = ()
    exits: tuple[str, ...] = ()  # The statements that leave it: return, yield, break, continue.
    counters: tuple[str, ...] = ()  # Of the loops around it.
    is_risky: bool = False  # Whether a handler is near.

    def replace(self, **changes):
        return Scope(**{**vars(self), **changes})


def indent(text):
    return "    " + text.replace("\n", "\n    ")


class PythonGenerator:
    grammar = PYTHON
    function_kinds = ("call",) * 7 + ("generator",) * 3
    compound_rate = 0.25
    call_rate = 0.05
    most_globals = 3  # That one function assigns.

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.names = [name for names in self.grammar.names.values() for name in names]
        self.has_long_loop = False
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
            # With one long loop at most, no two are nested.
            is_long = "$long" in template
            if rank_needed(template) <= scope.rank and not (is_long and self.has_long_loop):
                self.has_long_loop |= is_long
                return template

    def fill(self, template, scope, depth=2):
        def expand(match):
            sign, kind = match.groups()
            if sign == "@":
                return self.place(kind, scope)
            if kind not in ("block", "risky", "loop"):
                return self.expression(kind, scope, depth if sign == "$" else 0)
            inner = scope.replace(depth=scope.depth - 1, is_risky=kind == "risky")
            if kind == "loop":
                inner = inner.replace(
                    exits=scope.exits + ("break", "continue") * 2,
                    counters=(*scope.counters, *COUNTER.findall(template)[:1]),
                )
            block = indent(self.block(inner, self.random.randint(1, 2)))
            line = template[: match.start()].rpartition("\n")[2]
            if line.isspace():
                return block.lstrip()
            return "\n" + (indent(block) if line.startswith(" ") else block)

        return PLACEHOLDER.sub(expand, template)

    def place(self, kind, scope):
        names = self.grammar.names[kind]
        places = [name for name in names if name in scope.writable] * 3 + [f"state.{names[0]}"]
        if "self" in scope.locals and kind in FIELDS:
            places.append(FIELDS[kind])
        return self.random.choice(places)

    def expression(self, kind, scope, depth):
        if kind in CALLS:
            if callees := [function for function in scope.functions if function.kind == kind]:
                return self.call(self.random.choice(callees), scope, depth - 1)
            kind = CALLS[kind]
        if kind == "long":
            return str(self.random.randint(20, 100))
        if kind == "counter":
            return self.random.choice(scope.counters or ("i", "j"))
        names, literals, expressions = self.grammar[:3]
        is_leaf = kind in names or kind in literals
        if not is_leaf or depth > 0 and kind in expressions and self.chance(0.55):
            if kind == "function":
                scope = scope.replace(rank=Rank.VALUE)
            return self.fill(self.template(expressions[kind], scope), scope, depth - 1)
        if kind in names and self.chance(0.3):
            return self.place(kind, scope)
        return self.random.choice(names.get(kind, []) + literals.get(kind, []))

    def call(self, function, scope, depth):
        names = function.required + self.some(function.optional, 2)
        values = [self.expression(KIND_OF[name], scope, depth * self.chance(0.5)) for name in names]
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
                statements.append(source)
            if scope.functions and scope.rank == Rank.FUNCTION and self.chance(self.call_rate):
                source = self.fill(USES[scope.functions[-1].kind], scope)
            elif scope.depth > 0 and self.chance(self.compound_rate):
                template = self.template(self.grammar.compound_statements, scope)
                source = self.fill(template.replace("#", str(next(self.numbers))), scope)
            elif self.chance(min(0.3, 0.06 * len(scope.exits))):
                source = self.fill(f"if $test: {self.random.choice(scope.exits)}", scope)
            else:
                source = self.fill(self.template(self.grammar.simple_statements, scope), scope)
            statements.append(source)
        return "\n".join(statements)

    def body(self, outer, parameters, length, exits):
        """A function's indented body. The first of `exits` ends it."""
        others = [name for name in self.names if name not in parameters]
        global_names = self.some(others, self.most_globals)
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

    def parameters(self):
        return self.some(self.names, 4)

    def definition(self, scope):
        """A function, and the scope that can call it."""
        name, inner = f"function{next(self.numbers)}", scope.replace(depth=scope.depth - 1)
        length = self.random.randint(1, 3)
        if scope.locals and "function" in self.grammar.names and self.chance(0.3):
            body = self.body(inner.replace(rank=Rank.VALUE), ["i"], length, ("return $int",))
            return f"def {name}(i):\n{body}\n{self.place('function', scope)} = {name}", scope

        names = self.parameters()
        count = self.random.randint(0, len(names))
        kind = self.random.choice(self.function_kinds)
        function = Function(name, names[:count], names[count:], kind)
        parameters = function.required + self.some(["*rest"], 1)
        parameters += [f"{n}={self.expression(KIND_OF[n], scope, 0)}" for n in function.optional]
        parameters += self.some(["**options"], 1)
        exits = (f"return ${CALLS[kind]}",)
        if kind == "generator":
            exits = ("yield $int",) * 2 + ("@any = yield $int", "@any = yield from $ints")
            exits += ("return $any",)
        source = f"def {name}({', '.join(parameters)}):\n{self.body(inner, names, length, exits)}"
        return source, scope.replace(functions=(*scope.functions, function))

    def class_definition(self, name):
        members = ["__slots__ = 'n', 't', 'xs'" if name == "B" else "pass"]
        for method in self.some(list(METHODS), 2) if self.chance(0.5) else []:
            parameters, results = METHODS[method]
            exits = (f"return {self.random.choice(results)}",)
            body = self.body(Scope(Rank.METHOD, depth=0), parameters.split(", "), 1, exits)
            members.append(f"def {method}({parameters}):\n{body}")
        return f"class {name}({CLASSES[name]}):\n" + indent("\n".join(members))

    def main(self, scope):
        names = ["x", *self.some([name for name in self.names if name != "x"], 7)]
        body = self.body(scope, names, self.random.randint(2, 6), ("return $any, x + $tensor",))
        return f"def main({', '.join(names)}):\n    x = x - 1\n{body}"

    def changes(self, most):
        return [self.fill(change, Scope()) for change in self.some(self.grammar.changes, most)]

    def classes(self):
        return [*map(self.class_definition, CLASSES)]

    def set_ups(self):
        """What comes before each call of `main`. The first binds every name."""
        reset = self.fill("reset($class, $class)", Scope())
        if self.chance(0.3):
            first_shared = self.random.randrange(2)
            return [[reset, f"pair_up({call % 2 == first_shared})"] for call in range(3)]
        return [[reset]] + [[reset] * self.chance(0.8) + self.changes(3) for _ in range(4)]

    def program(self):
        scope, (first, *others) = Scope(), self.set_ups()
        parts = [*self.classes(), *first]
        for _ in range(self.random.randint(0, 2)):
            source, scope = self.definition(scope)
            parts.append(source)
        parts += [self.main(scope), "check()"]
        for set_up in others:
            parts += [*set_up, "check()"]
        return "\n".join(parts) + "\n"


class FlowGenerator(PythonGenerator):
    grammar = FLOW
    function_kinds = ("call", "apply", "apply")
    compound_rate = 0.5
    call_rate = 0.25
    most_globals = 1

    def parameters(self):
        return [
            name for name in self.names if self.chance(0.7 if name in ("x", "y", "c", "i") else 0.2)
        ]

    def main(self, scope):
        names = [name for name in self.names if name == "x" or self.chance(0.85)]
        # Returns of one form can be merged. What none names is dead, which matters too.
        result = "return " + ", ".join(name for name in names if name == "x" or self.chance(0.7))
        exits = (result,) if self.chance(0.7) else (result + ", $result", "return $result")
        scope = scope.replace(depth=self.random.choice([2, 2, 3]))
        body = self.body(scope, names, self.random.randint(2, 4), exits)
        return f"def main({', '.join(names)}):\n    x = x - 1\n{body}"

    def classes(self):
        return []

    def sizes(self):
        """A width, a number of rows and a length."""
        usual = (2, 3, 4, 5) * 3 + (0, 1, 1)
        sizes = [self.random.choice(usual + large) for large in [(7, 9, 17, 33), (18,), (9, 40)]]
        return [sizes[1]] * 3 if self.chance(0.15) else sizes

    def draw(self, sizes):
        return [f"draw{self.random.randrange(1000), *sizes}"]

    def python_numbers(self):
        i, j, total = (self.random.randrange(limit) for limit in (4, 4, 20))
        return i, j, total - 5, self.random.randint(-4, 8) / 4, self.chance(0.5)

    def set_ups(self):
        sizes, numbers = self.sizes(), self.python_numbers()
        resize_rate, recount_rate = (self.random.choice([0, 0.4, 0.8]) for _ in range(2))
        set_ups = []
        for call in range(5):
            sizes = self.sizes() if self.chance(resize_rate) else sizes
            numbers = self.python_numbers() if self.chance(recount_rate) else numbers
            changes = self.changes(2) if call > 0 and self.chance(0.3) else []
            set_ups.append([*self.draw(sizes), f"count{numbers}", *changes])
        return set_ups


class MixedGenerator(FlowGenerator):
    grammar = PYTHON + FLOW
    function_kinds = ("call", "apply", "generator")
    compound_rate = 0.35
    classes = PythonGenerator.classes

    def sizes(self):
        width, *others = super().sizes()
        return [4 if self.chance(0.85) else width, *others]  # Python's grammar expects 4.

    def set_ups(self):
        reset = self.fill("reset($class, $class)", Scope())
        return [[reset, *set_up] for set_up in super().set_ups()]


class ShapesGenerator(FlowGenerator):
    grammar = FLOW + SHAPES
    compound_rate = 0.25

    def sizes(self):
        return super().sizes() + super().sizes()[1:]

    def draw(self, sizes):
        return super().draw(sizes[:3]) + [f"draw_activations{(*sizes[3:],)}"]


DIALECTS = {
    "python": PythonGenerator,
    "flow": FlowGenerator,
    "mixed": MixedGenerator,
    "shapes": ShapesGenerator,
}


def generate(dialect, seed):
    return DIALECTS[dialect](seed).program()
