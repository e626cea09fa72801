"""The first pass. It finds the graphs, and refuses what has no meaning whatever it ranges over."""

import ast
import contextlib
from typing import Any

from dy2st.vertex._graphs import BatchedGraph, Graph, HeterGraph
from dy2st.vertex._source import Source

Comprehension = ast.ListComp | ast.GeneratorExp

SIDES = {"src_vertex": "src", "dst_vertex": "dst"}
DECLARATIONS = {
    "set_src_attr": ("src",),
    "set_dst_attr": ("dst",),
    "set_vertex_attr": ("src", "dst"),
    "set_edge_attr": ("edge",),
    "set_graph_attr": ("graph",),
}
NEIGHBOURS = ("innbs", "inedges")

_GRAPH_TYPES = (Graph, BatchedGraph, HeterGraph)
_IN_A_LOOP = (
    *(ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Pass, ast.Assert, ast.Raise),
    *(ast.If, ast.For, ast.While, ast.With, ast.Break, ast.Continue),
)


def vertices_of(iterable: ast.expr) -> tuple[str, str] | None:
    """The graph and the side of `g.dst_vertex` or `g.src_vertex`."""
    match iterable:
        case ast.Attribute(ast.Name(graph), name) if name in SIDES:
            return graph, SIDES[name]
    return None


def declaration_in(statement: ast.AST) -> tuple[str, tuple[str, ...], dict[str, ast.expr]] | None:
    """The graph, the sides and the attributes of a well-formed `g.set_vertex_attr({...})`."""
    match statement:
        case ast.Expr(
            ast.Call(ast.Attribute(ast.Name(graph), name), [ast.Dict(keys, values)], [])
        ) if name in DECLARATIONS:
            names = [key.value for key in keys if isinstance(key, ast.Constant)]
            names = [n for n in names if isinstance(n, str) and n.isidentifier()]
            if len(names) == len(keys):
                return graph, DECLARATIONS[name], dict(zip(map(str, names), values, strict=True))
    return None


def _graph_type(source: Source, written: ast.expr | None) -> type | None:
    """The class of graph that an annotation names. It is read, since it may not be evaluated."""
    match written:
        case ast.Constant(str(text)):
            with contextlib.suppress(SyntaxError):
                return _graph_type(source, ast.parse(text, mode="eval").body)
        case ast.BinOp(left, ast.BitOr(), right):
            return _graph_type(source, left) or _graph_type(source, right)
        case ast.Subscript(ast.Name("Optional") | ast.Attribute(_, "Optional"), inner):
            return _graph_type(source, inner)
        case ast.Name(name) | ast.Attribute(_, name):
            if isinstance(found := source.global_named(written), type):
                return found if issubclass(found, _GRAPH_TYPES) else None
            return next((t for t in _GRAPH_TYPES if t.__name__ == name), None)
    return None


class _Checker(ast.NodeVisitor):
    def __init__(self, source: Source, graphs: dict[str, type]) -> None:
        self.source, self.graphs = source, graphs
        self.loops: list[bool] = []  # Whether each that encloses the node is over vertices.

    def visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.stmt) and any(self.loops) and not isinstance(node, _IN_A_LOOP):
            name = type(node).__name__.lower().removesuffix("def")
            self.source.refuse(node, f"a loop over vertices cannot hold a {name} statement")
        if declaration := declaration_in(node):
            assert isinstance(node, ast.stmt)
            if any(self.loops):
                self.source.refuse(node, "declare attributes before the loop over vertices")
            self.graphs.setdefault(declaration[0], BatchedGraph)
            for value in declaration[2].values():
                self.visit(value)
        else:
            super().visit(node)

    def visit_iteration(self, target: ast.expr, iterable: ast.expr) -> bool:
        if (vertices := vertices_of(iterable)) is None:
            self.visit(iterable)
            return False
        if any(self.loops):
            self.source.refuse(iterable, "a loop over vertices cannot be inside another")
        if not isinstance(target, ast.Name):
            self.source.refuse(target, "a loop over vertices takes one variable")
        self.graphs.setdefault(vertices[0], BatchedGraph)
        return True

    def visit_inside(self, is_over_vertices: bool, nodes: list[Any]) -> None:
        self.loops.append(is_over_vertices)
        for node in nodes:
            self.visit(node)
        self.loops.pop()

    def visit_For(self, node: ast.For) -> None:
        if isinstance(node.iter, ast.Attribute) and node.iter.attr in NEIGHBOURS:
            self.source.refuse(
                node, "a for statement cannot go over neighbours. Aggregate a comprehension instead"
            )
        is_over_vertices = self.visit_iteration(node.target, node.iter)
        if is_over_vertices and node.orelse:
            self.source.refuse(node, "a loop over vertices cannot have an else")
        self.visit_inside(is_over_vertices, node.body)
        for statement in node.orelse:
            self.visit(statement)

    def visit_While(self, node: ast.While) -> None:
        self.visit_inside(False, [node.test, *node.body])
        for statement in node.orelse:
            self.visit(statement)

    def visit_Break(self, node: ast.Break | ast.Continue) -> None:
        if self.loops[-1]:
            self.source.refuse(
                node, "a loop over vertices runs for all of them, and cannot be left"
            )

    visit_Continue = visit_Break

    def visit_ListComp(self, node: Comprehension) -> None:
        first = node.generators[0]
        if not self.visit_iteration(first.target, first.iter):
            return self.visit_inside(False, [*first.ifs, *node.generators[1:], node.elt])
        if first.ifs or len(node.generators) > 1:
            self.source.refuse(node, "a comprehension over vertices takes one `for` and no `if`")
        self.visit_inside(True, [node.elt])

    visit_GeneratorExp = visit_ListComp

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if node.attr in SIDES:
            self.source.refuse(
                node, f"write `for v in g.{node.attr}`, with the graph in a variable of its own"
            )
        if node.attr in DECLARATIONS:
            self.source.refuse(
                node, f'write `g.{node.attr}({{"name": value}})` as a statement, with literal names'
            )
        self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> None:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(_, "get_homo_graph"))):
                self.graphs[name] = BatchedGraph
        self.generic_visit(node)

    def visit_Lambda(self, node: ast.expr | ast.stmt) -> None:
        """Nothing is translated in these."""
        words = (*SIDES, *DECLARATIONS, *NEIGHBOURS)
        if any(self.loops) or any(getattr(n, "attr", None) in words for n in ast.walk(node)):
            name = type(node).__name__
            self.source.refuse(node, f"vertex code cannot hold a {name}, or be inside one")

    visit_FunctionDef = visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda
    visit_DictComp = visit_SetComp = visit_Yield = visit_YieldFrom = visit_Lambda


def check(source: Source) -> dict[str, type]:
    """Gives the variables that hold graphs, each with a class that has all its methods."""
    arguments = source.tree.args
    parameters = (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)
    graphs = {p.arg: found for p in parameters if (found := _graph_type(source, p.annotation))}
    if not graphs:
        source.refuse(
            source.tree, "no parameter is annotated as a vertex.Graph, BatchedGraph or HeterGraph"
        )
    checker = _Checker(source, graphs)
    for statement in source.tree.body:
        checker.visit(statement)
    return graphs
