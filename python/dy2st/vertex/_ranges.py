"""The second pass. It infers what each expression ranges over, and refuses senseless mixtures."""

import ast
import builtins
import copy
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import NoReturn

from dy2st.vertex._graphs import BatchedGraph
from dy2st.vertex._source import Source
from dy2st.vertex._syntax import NEIGHBOURS, Comprehension, declaration_in, vertices_of

AGGREGATES = ("sum", "max", "min", "avg")
BY_NODE = ("in_degree", "out_degree", "broadcast_nodes", "softmax_nodes", "node_mask")
BY_EDGE = ("broadcast_edges", "softmax_edges", "edge_mask")
# Attributes and methods of a tensor that are the same for all of its rows.
_UNIFORM = ("shape", "dtype", "device", "ndim", "size", "dim", "numel")
_SIDE_NAMES = {"src": "source", "dst": "destination", "edge": "edge", "graph": "graph"}


@dataclass(frozen=True)
class Range:
    """Unless its side is "graph", a value is a tensor with a row for each node or edge."""

    side: str = "graph"
    graph: str = ""
    is_list: bool = False  # To a vertex it is all of its edges' rows, and not one of them.
    masks: tuple[str, ...] = ()  # The variables that say which edges its filters keep.

    def __bool__(self) -> bool:
        return self.side != "graph"


WHOLE = Range()


@dataclass(frozen=True)
class _Element:
    """The `v`, `u` or `e` of a loop or a comprehension."""

    side: str


@dataclass(frozen=True)
class _Value:
    range: Range
    variable: str | None = None  # That holds it in the translation, if that is another.
    is_bound: bool = False  # By a comprehension over edges.


# A string says why the name cannot be used. Attributes are under (graph, side, name).
_Names = dict[str | tuple[str, str, str], _Value | _Element | str]


@dataclass
class EdgeList:
    """A comprehension over edges."""

    bindings: list[tuple[str, ast.expr]] = field(default_factory=list)
    given_masks: tuple[str, ...] = ()


@dataclass
class Ranges:
    of: dict[ast.AST, Range] = field(default_factory=dict)
    variables: dict[ast.AST, str] = field(default_factory=dict)  # For names and attributes.
    attributes: dict[tuple[str, str, str], str] = field(default_factory=dict)
    masks: dict[ast.expr, str] = field(default_factory=dict)  # For conditions.
    edge_lists: dict[ast.AST, EdgeList] = field(default_factory=dict)
    graph_calls: dict[ast.AST, str] = field(default_factory=dict)
    assignments: dict[ast.AST, ast.Assign] = field(default_factory=dict)  # For `+=` and `x: T =`.


def _merged(one: _Names, other: _Names) -> _Names:
    differs = "ranges over different things, depending on the path that leads here"
    return {k: v if one.get(k, v) == v else differs for k, v in (one | other).items()}


class _Inference:
    def __init__(self, source: Source, graphs: dict[str, type]) -> None:
        self.source, self.graphs = source, graphs
        self.result = Ranges()
        self.names: _Names = {}
        self.scope = WHOLE  # What the enclosing loop over vertices ranges over.
        self.is_in_edges = False
        self.own: set[str] = set()  # The names that this loop has set,
        self.borrowed: set[str] = set()  # and those that it read before setting them.
        self.jumps: list[_Names] = []  # The names at each break or continue of the present loop.

    def refuse(self, node: ast.expr | ast.stmt, cause: str) -> NoReturn:
        self.source.refuse(node, cause)

    def variable_for(self, node: ast.AST, name: str) -> str:
        """A loop's body is gone through twice, and gets the same names."""
        if node not in self.result.variables:
            self.result.variables[node] = self.source.fresh(name)
        return self.result.variables[node]

    def declare(self, key: tuple[str, str, str], range: Range) -> str:
        if key not in self.result.attributes:
            self.result.attributes[key] = self.source.fresh(f"{key[1]}_{key[2]}")
        self.names[key] = _Value(range, self.result.attributes[key])
        return self.result.attributes[key]

    def check_graph_has(self, node: ast.expr | ast.stmt, graph: str, name: str) -> None:
        if not hasattr(self.graphs[graph], name) and name != "graph_mask":
            known = self.graphs[graph].__name__
            hint = ". Annotate it as a BatchedGraph" if hasattr(BatchedGraph, name) else ""
            if hasattr(self.graphs[graph], "get_homo_graph"):
                hint = ". Take one type's graph with get_homo_graph"
            self.refuse(node, f"{known} has no method or declared attribute '{name}'{hint}")

    @contextmanager
    def over_vertices(self, target: ast.expr, iterable: ast.expr) -> Iterator[None]:
        vertices = vertices_of(iterable)
        assert vertices and isinstance(target, ast.Name)
        graph, side = vertices
        self.check_graph_has(iterable, graph, f"{side}_vertex")
        self.scope, self.own, self.borrowed = Range(side, graph), set(), set()
        self.names[target.id] = _Element(side)
        yield
        self.names[target.id] = "is a vertex, which has no meaning after its loop"
        self.scope = WHOLE

    # Statements.

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            self.statement(statement)

    def statement(self, node: ast.stmt) -> None:
        if declaration := declaration_in(node):
            graph, sides, values = declaration
            self.check_graph_has(node, graph, f"set_{sides[0]}_attr")
            for value in values.values():
                self.expression(value)
            for name in values:
                if sides == ("graph",) and hasattr(self.graphs[graph], name):
                    self.refuse(node, f"a graph has a '{name}' already")
                for side in sides:
                    self.declare(
                        (graph, side, name), WHOLE if side == "graph" else Range(side, graph)
                    )
            return
        match node:
            case ast.For(target, iterable, body) if vertices_of(iterable):
                with self.over_vertices(target, iterable):
                    self.block(body)
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Break() | ast.Continue():
                self.jumps.append(dict(self.names))
            case ast.If(test, body, orelse):
                self.whole(test, "an if statement. Write `a if test else b`, or use torch.where")
                before = dict(self.names)
                self.block(body)
                taken, self.names = self.names, before
                self.block(orelse)
                self.names = _merged(taken, self.names)
            case ast.Assign(targets, value):
                self.assign(targets, value)
            case ast.AugAssign() | ast.AnnAssign(value=ast.expr()) if self.scope:
                self.assign_in_other_words(node)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self.names[node.name] = _Value(WHOLE)
            case _:
                self.parts(node, "this statement. Give the value to a variable or an attribute")

    def parts(self, node: ast.AST, place: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.stmt):
                self.statement(child)
            elif not isinstance(child, ast.expr):
                self.parts(child, place)
            elif isinstance(getattr(child, "ctx", None), ast.Store):
                self.store(child, WHOLE)
            else:
                self.whole(child, place)

    def loop(self, node: ast.For | ast.While) -> None:
        place = "the head of a loop"
        if isinstance(node, ast.For):
            self.whole(node.iter, place)
        outer, before = self.jumps, None
        while self.names != before:
            before, self.jumps = dict(self.names), []
            if isinstance(node, ast.For):
                self.store(node.target, WHOLE)
            else:
                self.whole(node.test, place)
            self.block(node.body)
            self.names = reduce(_merged, [before, self.names, *self.jumps])
        ended, self.jumps = dict(self.names), outer
        self.block(node.orelse)
        self.names = _merged(ended, self.names)

    def assign(self, targets: list[ast.expr], value: ast.expr) -> None:
        match targets, value:
            case [ast.Tuple(places)], ast.Tuple(items) if self.scope and len(places) == len(items):
                ranges = [self.expression(item) for item in items]
                for place, range in zip(places, ranges, strict=True):
                    self.store(place, range)
            case _:
                range = self.expression(value)
                if len(targets) > 1 and self.scope:
                    self.refuse(value, "in a loop over vertices, assign to one target at a time")
                for target in targets:
                    self.store(target, range)

    def assign_in_other_words(self, node: ast.AugAssign | ast.AnnAssign) -> None:
        """Rows are never changed in place, since they may be the caller's."""
        assert node.value is not None
        value = node.value
        if isinstance(node, ast.AugAssign):
            old = copy.copy(node.target)
            old.ctx = ast.Load()
            value = ast.copy_location(ast.BinOp(old, node.op, value), node)
        self.assign([node.target], value)
        if self.result.of[value] or self.result.of.get(node.target):
            self.result.assignments[node] = ast.copy_location(
                ast.Assign([node.target], value), node
            )

    def store(self, target: ast.expr, range: Range) -> None:
        match target:
            case ast.Name(name):
                self.store_name(target, name, range)
            case ast.Tuple(items) | ast.List(items) if not range.is_list:
                for item in items:
                    self.store(item, range)
                    if self.result.of.get(item, range) != range:
                        self.refuse(item, "set this attribute in a statement of its own")
            case ast.Starred(inner) if not range:
                self.store(inner, range)
            case ast.Attribute(ast.Name(name), key) if isinstance(self.names.get(name), _Element):
                range = self.of_vertex(target, range)
                self.result.of[target] = range
                self.result.variables[target] = self.declare(
                    (self.scope.graph, self.scope.side, key), range
                )
            case ast.Attribute(ast.Name(name)) if name in self.graphs:
                self.refuse(target, "declare an attribute of the graph with set_graph_attr")
            case _:
                if range:
                    self.refuse(target, "only a variable or a vertex's attribute can take this")
                self.parts(target, "the target of an assignment")

    def store_name(self, node: ast.expr, name: str, range: Range) -> None:
        if range and name in self.borrowed:
            self.refuse(
                node, f"'{name}' would pass from one vertex to the next, but all run at once"
            )
        if name in self.graphs:
            if self.scope:
                self.refuse(node, "a graph cannot be replaced in a loop over vertices")
            for key, old in list(self.names.items()):
                if isinstance(key, tuple) and key[0] == name:
                    self.names[key] = f"was declared on an earlier value of '{name}'"
                elif isinstance(old, _Value) and old.range.graph == name and not old.range.masks:
                    self.names[key] = _Value(WHOLE)
        self.own.add(name)
        self.names[name] = _Value(range)

    def of_vertex(self, node: ast.expr, range: Range) -> Range:
        """What a value becomes as an attribute of the present vertex."""
        if range and not range.is_list and range.side != self.scope.side:
            self.refuse(node, f"this ranges over {_SIDE_NAMES[range.side]}s, and not the vertices")
        return range or self.scope

    # Expressions.

    def whole(self, node: ast.expr, place: str) -> None:
        if self.expression(node):
            self.refuse(
                node, f"a value that differs between vertices or edges cannot be in {place}"
            )

    def expression(self, node: ast.expr) -> Range:
        range = self.result.of[node] = self.infer(node)
        return range

    def mixed(self, node: ast.expr, ranges: Iterable[Range]) -> Range:
        ranged = [range for range in ranges if range]
        if not ranged:
            return WHOLE
        is_list = any(range.is_list for range in ranged)
        if is_list and any(not r.is_list and r.side != "dst" for r in ranged):
            self.refuse(node, "this mixes one edge's value with a list of all the vertex's edges")
        side = ranged[0].side if len({range.side for range in ranged}) == 1 else "edge"
        masks = tuple(sorted({mask for range in ranged for mask in range.masks}))
        return Range(side, self.scope.graph, is_list, masks)

    def mixture(self, node: ast.expr, operands: Iterable[ast.expr]) -> Range:
        return self.mixed(node, [self.expression(operand) for operand in operands])

    def single(self, node: ast.expr, range: Range, what: str) -> Range:
        if range.is_list:
            self.refuse(node, f"{what} cannot be a list over edges. Aggregate it, or map it")
        return range

    def infer(self, node: ast.expr) -> Range:
        match node:
            case ast.Name(name):
                if self.scope and name not in self.own:
                    self.borrowed.add(name)
                return self.read(node, name, self.names.get(name, _Value(WHOLE)))
            case ast.Attribute():
                return self.attribute(node)
            case ast.Call():
                return self.call(node)
            case ast.ListComp() | ast.GeneratorExp():
                return self.comprehension(node)
            case ast.Lambda():
                return WHOLE
            case ast.BinOp(left, _, right):
                return self.mixture(node, [left, right])
            case ast.UnaryOp(op, operand):
                range = self.expression(operand)
                return self.single(node, range, "a test") if isinstance(op, ast.Not) else range
            case ast.BoolOp(_, values):
                return self.single(node, self.mixture(node, values), "a test")
            case ast.Compare(left, [ast.Is() | ast.IsNot()], [right]):
                self.mixture(node, [left, right])
                return WHOLE
            case ast.Compare(left, ops, others) if not any(
                isinstance(op, ast.In | ast.NotIn | ast.Is | ast.IsNot) for op in ops
            ):
                range = self.mixture(node, [left, *others])
                for a, b in zip([left, *others], others, strict=False):
                    if range and not (self.result.of[a] or self.result.of[b]):
                        self.refuse(node, "write this chain of comparisons with `and`")
                return range
            case ast.IfExp(test, body, orelse):
                range = self.mixture(node, [test, body, orelse])
                if self.single(test, self.result.of[test], "a test"):
                    self.mask_for(test)
                if self.result.of[body].masks != self.result.of[orelse].masks:
                    self.refuse(node, "these two lists have different filters")
                return range
            case ast.Subscript():
                return self.subscript(node)
            case ast.List(items) | ast.Tuple(items):
                return self.single(node, self.mixture(node, items), "an item")
        self.parts(node, "such an expression")
        return WHOLE

    def mask_for(self, condition: ast.expr) -> str:
        if condition not in self.result.masks:
            self.result.masks[condition] = self.source.fresh("keep")
        return self.result.masks[condition]

    def read(self, node: ast.expr, name: str, found: _Value | _Element | str) -> Range:
        if isinstance(found, str):
            self.refuse(node, f"'{name}' {found}")
        if isinstance(found, _Element):
            self.refuse(node, f"'{name}' is no value. Only its attributes are, as in {name}.h")
        if found.variable is not None:
            self.result.variables[node] = found.variable
        if not self.scope:
            if found.range.masks:
                self.refuse(node, f"'{name}' has a filter, so it can only be aggregated")
            return WHOLE
        if found.range and found.range.graph != self.scope.graph:
            self.refuse(node, f"'{name}' ranges over another graph, '{found.range.graph}'")
        return found.range

    def attribute(self, node: ast.Attribute) -> Range:
        owner = node.value.id if isinstance(node.value, ast.Name) else ""
        if isinstance(element := self.names.get(owner), _Element):
            if node.attr in NEIGHBOURS:
                self.refuse(
                    node,
                    f"only a comprehension can go over {node.attr}, and only a destination's. "
                    "g.in_degree() counts them",
                )
            key = (self.scope.graph, element.side, node.attr)
            missing = f"is not a declared {_SIDE_NAMES[element.side]} attribute"
            return self.read(node, node.attr, self.names.get(key, missing))
        if owner in self.graphs:
            if (key := (owner, "graph", node.attr)) in self.names:
                return self.read(node, node.attr, self.names[key])
            self.check_graph_has(node, owner, node.attr)
        range = self.expression(node.value)
        if node.attr not in ("dtype", "device"):
            self.single(node, range, f"the owner of .{node.attr}")
        return WHOLE if node.attr in _UNIFORM else range

    def subscript(self, node: ast.Subscript) -> Range:
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        range = self.mixture(node, [node.value, *items])
        match items:
            case [ast.Slice(None, None, None) | ast.Constant(builtins.Ellipsis), *_]:
                return range
        if self.result.of[node.value].is_list:
            self.refuse(node, "a vertex's edges cannot be picked by number")
        return range

    def argument(self, node: ast.expr) -> Range:
        """Unlike any other, a list that is an argument may hold lists over edges."""
        if isinstance(node, ast.List | ast.Tuple):
            range = self.result.of[node] = self.mixture(node, node.elts)
            return range
        return self.expression(node)

    def call(self, node: ast.Call) -> Range:
        ranges = [self.argument(a) for a in (*node.args, *(k.value for k in node.keywords))]
        function = node.func
        if isinstance(function, ast.Attribute):
            owner = function.value.id if isinstance(function.value, ast.Name) else ""
            if owner in self.graphs and (owner, "graph", function.attr) not in self.names:
                self.check_graph_has(function, owner, function.attr)
                return self.graph_call(node, owner, function.attr, ranges) if self.scope else WHOLE
            is_special = owner in self.graphs or isinstance(self.names.get(owner), _Element)
            if not is_special and (receiver := self.expression(function.value)):
                if function.attr.endswith("_") or function.attr in ("item", "tolist", "append"):
                    self.refuse(node, f"a vertex's or an edge's value has no .{function.attr}()")
                if function.attr in _UNIFORM:
                    self.single(node, receiver, f"the owner of .{function.attr}")
                    return WHOLE
                return self.mixed(node, [receiver, *ranges])
        self.whole(function, "the place of a function")
        range = self.mixed(node, ranges)
        if not range:
            return WHOLE
        if any(keyword.arg in (None, "out") for keyword in node.keywords):
            self.refuse(node, "a call on vertices' or edges' values cannot have `**` or `out=`")
        if isinstance(function, ast.Name) and function.id != "abs":
            if self.source.global_named(function) is getattr(builtins, function.id, function):
                is_aggregate = range.is_list and function.id in AGGREGATES
                hint = f"{range.graph}.{function.id}" if is_aggregate else "a torch function"
                self.refuse(node, f"the builtin {function.id} is not translated. Use {hint}")
        return range

    def graph_call(self, node: ast.Call, graph: str, name: str, ranges: list[Range]) -> Range:
        self.result.graph_calls[node] = name
        if name == "dot" or name in AGGREGATES:
            if node.keywords or len(ranges) != (2 if name == "dot" else 1):
                self.refuse(node, f"{name} takes {'two values' if name == 'dot' else 'one value'}")
        if name == "dot":
            return self.mixed(node, ranges)
        if graph != self.scope.graph and (any(ranges) or name in (*AGGREGATES, *BY_NODE, *BY_EDGE)):
            self.refuse(node, f"this is in a loop over another graph, '{self.scope.graph}'")
        if name in AGGREGATES:
            if ranges[0] and not ranges[0].is_list:
                kind = (
                    "one edge's" if ranges[0].side == "edge" else f"a {_SIDE_NAMES[ranges[0].side]}"
                )
                self.refuse(node, f"{name} takes a list over a vertex's edges, not {kind} value")
            if self.scope.side != "dst":
                self.refuse(node, f"only a destination has edges for {name} to go over")
            return self.scope
        if any(r.masks or (r and not r.is_list and r != self.scope) for r in ranges):
            self.refuse(node, f"{name} takes the vertices' values, or a list with no filter")
        if name in BY_NODE and self.is_in_edges:
            self.refuse(node, f"{name} could mean either end. Declare it with set_vertex_attr")
        if name in BY_EDGE:
            return Range("edge", graph, is_list=True)
        return self.scope if name in BY_NODE else WHOLE

    def comprehension(self, node: Comprehension) -> Range:
        first, outside = node.generators[0], dict(self.names)
        if vertices_of(first.iter):
            with self.over_vertices(first.target, first.iter):
                if self.of_vertex(node, self.expression(node.elt)).masks:
                    self.refuse(node, "a list with a filter can only be aggregated")
            range = WHOLE
        elif self.is_over_edges(first.iter):
            range = self.edge_list(node)
            self.forget_filtered(outside, first.ifs)
        else:
            for generator in node.generators:
                self.whole(generator.iter, "the head of a comprehension, unless it is a list")
                self.store(generator.target, WHOLE)
                for condition in generator.ifs:
                    self.whole(condition, "the filter of an ordinary comprehension")
            range = self.single(node, self.expression(node.elt), "an item")
        self.names = outside
        return range

    def forget_filtered(self, names: _Names, conditions: list[ast.expr]) -> None:
        """A filter has one variable, which each trip of an ordinary loop sets anew."""
        masks = set(map(self.mask_for, conditions))
        for name, old in names.items():
            if isinstance(old, _Value) and masks.intersection(old.range.masks):
                names[name] = "was filtered in an earlier trip. Aggregate it in that trip"

    def zipped(self, iterable: ast.expr) -> list[ast.expr] | None:
        if isinstance(iterable, ast.Call) and self.source.global_named(iterable.func) is zip:
            return iterable.args
        return None

    def neighbours(self, iterable: ast.expr) -> str | None:
        match iterable:
            case ast.Attribute(ast.Name(name), word) if word in NEIGHBOURS:
                return word if self.names.get(name) == _Element("dst") else None
        return None

    def is_over_edges(self, iterable: ast.expr) -> bool:
        if (parts := self.zipped(iterable)) is not None:
            return any(map(self.is_over_edges, parts))
        return bool(self.neighbours(iterable)) or self.expression(iterable).is_list

    def bind(self, target: ast.expr, iterable: ast.expr, made: EdgeList, names: _Names) -> None:
        parts, word = self.zipped(iterable), self.neighbours(iterable)
        match target:
            case ast.Tuple(items) if parts is not None and len(parts) == len(items):
                for item, part in zip(items, parts, strict=True):
                    self.bind(item, part, made, names)
            case ast.Name(u) if word == "innbs":
                names[u] = _Element("src")
            case ast.Tuple([ast.Name(u), ast.Name(e)]) if word == "inedges":
                names[u], names[e] = _Element("src"), _Element("edge")
            case ast.Name(name) if parts is None and word is None:
                if not (range := self.expression(iterable)).is_list:
                    self.refuse(iterable, "only lists over edges can be zipped with one")
                if isinstance(iterable, ast.Name):
                    variable = iterable.id
                else:
                    variable = self.variable_for(target, name)
                    made.bindings.append((variable, iterable))
                made.given_masks = tuple(sorted({*made.given_masks, *range.masks}))
                names[name] = _Value(Range("edge", range.graph), variable, is_bound=True)
            case _:
                self.refuse(
                    target, "write `for u in v.innbs`, `for u, e in v.inedges` or `for x in a_list`"
                )

    def edge_list(self, node: Comprehension) -> Range:
        generator, *others = node.generators
        if others:
            self.refuse(node, "a comprehension over edges takes one `for`")
        made = self.result.edge_lists[node] = EdgeList()
        names: _Names = {}
        self.bind(generator.target, generator.iter, made, names)
        for name, old in self.names.items():
            is_of_an_edge = old in (_Element("src"), _Element("edge"))
            if is_of_an_edge or (isinstance(old, _Value) and old.is_bound):
                self.names[name] = "belongs to an outer comprehension: edges cannot be paired"
        self.names.update(names)
        was_in_edges, self.is_in_edges = self.is_in_edges, True
        own, self.own = self.own, self.own | {name for name in names if isinstance(name, str)}
        for part in (*generator.ifs, node.elt):
            self.single(part, self.expression(part), "one edge's value")
        self.is_in_edges, self.own = was_in_edges, own
        masks = (*made.given_masks, *map(self.mask_for, generator.ifs))
        return replace(self.scope, side="edge", is_list=True, masks=tuple(sorted(masks)))


def infer(source: Source, graphs: dict[str, type]) -> Ranges:
    inference = _Inference(source, graphs)
    arguments = [n.arg for n in ast.walk(source.tree.args) if isinstance(n, ast.arg)]
    inference.names = {name: _Value(WHOLE) for name in arguments}
    inference.block(source.tree.body)
    return inference.result
