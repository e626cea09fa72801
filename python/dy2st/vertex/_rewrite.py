"""The third pass. It writes each vertex's and edge's work as work on the rows of whole tensors."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from typing import Any, cast

from dy2st.vertex import _rows
from dy2st.vertex._ranges import AGGREGATES, WHOLE, Range, Ranges
from dy2st.vertex._source import Source
from dy2st.vertex._syntax import Comprehension, declaration_in, vertices_of

_OPERATORS: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "div", ast.Pow: "power"},
    **{ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.MatMult: "matmul"},
    **{ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor"},
    **{ast.LShift: "lshift", ast.RShift: "rshift"},
    **{ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"},
}
# Those whose results could do harm to the next, whatever their own operands are.
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Call, ast.Subscript, ast.IfExp)


def _load(name: str) -> ast.Name:
    return ast.Name(name, ast.Load())


def _call(owner: str, name: str, *arguments: ast.expr, **keywords: ast.expr) -> ast.Call:
    named = [ast.keyword(key, value) for key, value in keywords.items()]
    return ast.Call(ast.Attribute(_load(owner), name, ast.Load()), list(arguments), named)


def _all_of(tests: list[ast.expr]) -> ast.expr:
    return reduce(lambda a, b: ast.BinOp(a, ast.BitAnd(), b), tests)


def _after(bindings: list[tuple[str, ast.expr]], value: ast.expr) -> ast.expr:
    """`(a := ..., b := ..., value)[-1]`, which can stand wherever the value can."""
    if not bindings:
        return value
    steps = [ast.NamedExpr(ast.Name(name, ast.Store()), bound) for name, bound in bindings]
    return ast.Subscript(ast.Tuple([*steps, value], ast.Load()), ast.Constant(-1), ast.Load())


def _is_literal(node: ast.expr) -> bool:
    if isinstance(node, ast.Tuple):
        return all(map(_is_literal, node.elts))
    return isinstance(node.operand if isinstance(node, ast.UnaryOp) else node, ast.Constant)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, source: Source, ranges: Ranges, rows: str) -> None:
        self.source, self.ranges, self.rows = source, ranges, rows
        self.graph = self.side = ""  # Of the enclosing loop over vertices.
        # Under a filter or in an arm of `a if test else b`: the side of the test, and its masks.
        self.guard: tuple[str, list[ast.expr]] | None = None

    def range_of(self, node: ast.expr) -> Range:
        return self.ranges.of.get(node, WHOLE)

    def side_of(self, node: ast.expr) -> str:
        range = self.range_of(node)
        return self.guard[0] if range and self.guard else range.side

    @contextmanager
    def guarded(self, side: str, masks: list[ast.expr]) -> Iterator[None]:
        outer, self.guard = self.guard, (side, masks) if masks else None
        yield
        self.guard = outer

    def visit(self, node: ast.AST) -> Any:
        made = super().visit(self.ranges.assignments.get(node, node))
        if not isinstance(made, ast.expr):
            return made
        if isinstance(node, _OPERATIONS) and self.guard and self.range_of(node):
            made = _call(self.rows, "only", _all_of(self.guard[1]), ast.copy_location(made, node))
        return ast.copy_location(made, node)

    def moved(self, value: ast.expr, side: str, to: str) -> ast.expr:
        if side == to:
            return value
        if side == "graph":
            return _call(self.graph, "for_edges" if to == "edge" else "for_nodes", value)
        return _call(self.graph, f"at_{side}", value)

    def on(self, side: str, node: ast.expr) -> ast.expr:
        """The node's value, with a row for each of that side."""
        if isinstance(node, ast.List | ast.Tuple) and self.range_of(node):
            return type(node)([self.on(side, item) for item in node.elts], ast.Load())
        own = self.side_of(node)
        return ast.copy_location(self.moved(self.visit(node), own, side), node)

    def operand(self, side: str, node: ast.expr) -> ast.expr:
        if self.range_of(node):
            return self.on(side, node)
        if isinstance(node, ast.Starred):
            return ast.Starred(_call(self.rows, "all_shared", self.visit(node.value)), ast.Load())
        return node if _is_literal(node) else _call(self.rows, "Shared", self.visit(node))

    def operands(self, node: ast.expr, items: list[ast.expr]) -> list[ast.expr]:
        """For an operation on lists, they are made harmless where any of them has a filter."""
        made = [self.operand(self.side_of(node), item) for item in items]
        if not (masks := self.range_of(node).masks):
            return made
        keep = _all_of([_load(mask) for mask in masks])
        return [ast.Starred(_call(self.rows, "all_only", *made, keep=keep), ast.Load())]

    def leaf(self, node: ast.expr, value: ast.expr) -> ast.expr:
        """What a test leaves out is computed all the same, so it is given harmless operands."""
        if not (self.guard and (range := self.range_of(node))):
            return value
        side, masks = self.guard
        return _call(self.rows, "only", _all_of(masks), self.moved(value, range.side, side))

    # Statements.

    def visit_FunctionDef(self, node: ast.AST) -> ast.AST:
        return node

    visit_AsyncFunctionDef = visit_ClassDef = visit_Lambda = visit_FunctionDef

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        holder = ast.Module(statements, [])
        self.generic_visit(holder)
        return holder.body

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        if (declaration := declaration_in(node)) is None:
            return self.generic_visit(node)
        graph, sides, values = declaration
        if not values:
            return ast.copy_location(ast.Pass(), node)

        def checked(name: str, value: ast.expr) -> ast.expr:
            rewritten: ast.expr = self.visit(value)
            if sides == ("graph",):
                return rewritten
            method = "edge_rows" if sides == ("edge",) else "node_rows"
            call = _call(graph, method, ast.Constant(f"attribute {name}"), rewritten)
            return ast.copy_location(call, value)

        def together(items: list[ast.expr], context: ast.expr_context) -> ast.expr:
            return items[0] if len(items) == 1 else ast.Tuple(items, context)

        store, variables = ast.Store(), self.ranges.attributes
        targets = [
            together([ast.Name(variables[graph, side, name], store) for name in values], store)
            for side in sides
        ]
        value = together([checked(*item) for item in values.items()], ast.Load())
        return ast.copy_location(ast.Assign(targets, value), node)

    def visit_For(self, node: ast.For) -> Any:
        if (vertices := vertices_of(node.iter)) is None:
            return self.generic_visit(node)
        self.graph, self.side = vertices
        return self.block(node.body)

    def assigned(self, target: ast.expr, value: ast.expr) -> ast.expr:
        if range := self.range_of(target):
            return self.on(range.side, value)
        rewritten: ast.expr = self.visit(value)
        if self.range_of(value) and isinstance(target, ast.Tuple | ast.List):
            return _call(self.rows, "unpack", rewritten)
        return rewritten

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign([ast.Tuple(places)], ast.Tuple(items) as value) if (
                value not in self.ranges.of
            ):
                value.elts = [self.assigned(*pair) for pair in zip(places, items, strict=True)]
            case _:
                node.value = self.assigned(node.targets[0], node.value)
        node.targets = [self.visit(target) for target in node.targets]
        return node

    # Expressions.

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        name = self.ranges.variables.get(node)
        return self.leaf(node, node if name is None else ast.Name(name, node.ctx))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node in self.ranges.variables:
            return self.visit_Name(node)
        if not self.range_of(node.value):
            return self.generic_visit(node)
        return _call(self.rows, "attribute", self.visit(node.value), ast.Constant(node.attr))

    def visit_List(self, node: ast.List | ast.Tuple) -> ast.AST:
        return (
            self.on(self.side_of(node), node) if self.range_of(node) else self.generic_visit(node)
        )

    visit_Tuple = visit_List

    def binary(self, op: ast.AST, *operands: ast.expr) -> ast.expr:
        """Of operands that are rewritten already."""
        if isinstance(op, ast.MatMult) or not any(map(_is_literal, operands)):
            return _call(self.rows, _OPERATORS[type(op)], *operands)
        left, right = operands
        if isinstance(op, ast.cmpop):
            return ast.Compare(left, [op], [right])
        assert isinstance(op, ast.operator)
        return ast.BinOp(left, op, right)

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        if not self.range_of(node):
            return self.generic_visit(node)
        return self.binary(node.op, *self.operands(node, [node.left, node.right]))

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if not self.range_of(node):
            return self.generic_visit(node)
        side = self.side_of(node)
        operands = [self.operand(side, x) for x in (node.left, *node.comparators)]
        if len(operands) == 2:
            return self.binary(node.ops[0], *operands)
        links: list[ast.expr] = [
            _call(self.rows, _OPERATORS[type(op)], left, right)
            for op, left, right in zip(node.ops, operands, operands[1:], strict=False)
        ]
        return reduce(lambda a, b: _call(self.rows, "both", a, b), links)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if self.range_of(node) and isinstance(node.op, ast.Not):
            return ast.UnaryOp(ast.Invert(), _call(self.rows, "truth", self.visit(node.operand)))
        return self.generic_visit(node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not self.range_of(node):
            return self.generic_visit(node)
        return self.in_turn(self.side_of(node), node.values, isinstance(node.op, ast.And))

    def in_turn(self, side: str, values: list[ast.expr], is_and: bool) -> ast.expr:
        """Each operand of `and` or `or` may be there to spare the rest an error."""
        first, *rest = values
        if not rest:
            return self.on(side, first)
        name = self.source.fresh("test")
        if not self.range_of(first):
            test = ast.NamedExpr(ast.Name(name, ast.Store()), self.visit(first))
            arms = [self.in_turn(side, rest, is_and), self.moved(_load(name), "graph", side)]
            return ast.IfExp(test, *(arms if is_and else arms[::-1]))
        test = ast.NamedExpr(ast.Name(name, ast.Store()), self.on(side, first))
        goes_on: ast.expr = _call(self.rows, "truth", _load(name))
        goes_on = goes_on if is_and else ast.UnaryOp(ast.Invert(), goes_on)
        with self.guarded(side, [*(self.guard[1] if self.guard else []), goes_on]):
            second = self.in_turn(side, rest, is_and)
        return _call(self.rows, "both" if is_and else "either", test, second)

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self.range_of(node):
            return self.generic_visit(node)
        side = self.side_of(node)
        if not self.range_of(node.test):
            arms = [self.on(side, arm) for arm in (node.body, node.orelse)]
            return ast.IfExp(self.visit(node.test), *arms)
        name, outer = self.ranges.masks[node.test], self.guard[1] if self.guard else []
        test = _call(self.rows, "truth", self.on(side, node.test))
        with self.guarded(side, [*outer, _load(name)]):
            body = self.operand(side, node.body)
        with self.guarded(side, [*outer, ast.UnaryOp(ast.Invert(), _load(name))]):
            orelse = self.operand(side, node.orelse)
        named = ast.NamedExpr(ast.Name(name, ast.Store()), test)
        return _call(self.rows, "choose", named, body, orelse)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        if not self.range_of(node):
            return self.generic_visit(node)
        side = self.side_of(node)
        items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        is_tuple = isinstance(node.slice, ast.Tuple)
        if self.range_of(node.value).is_list and isinstance(items[0], ast.Slice):
            items, is_tuple = items[1:], True
        index = [
            self.visit(i) if isinstance(i, ast.Slice) else self.operand(side, i) for i in items
        ]
        return ast.Subscript(
            _call(self.rows, "Each", self.operand(side, node.value)),
            ast.Tuple(index, ast.Load()) if is_tuple else index[0],
            ast.Load(),
        )

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if node in self.ranges.graph_calls:
            return self.graph_call(node, self.ranges.graph_calls[node])
        function, arguments = node.func, node.args
        if isinstance(function, ast.Attribute) and self.range_of(function.value):
            name, arguments = function.attr, [function.value, *arguments]
            helper, callee = "method", cast(ast.expr, ast.Constant(name))
        elif self.range_of(node):
            name = _rows.name_of(self.source.global_named(function))
            helper, callee = "call", self.visit(function)
        else:
            return self.generic_visit(node)

        side = self.side_of(node if self.range_of(node) else arguments[0])
        rest = [*arguments[1:], *(keyword.value for keyword in node.keywords)]
        if name in _rows.ELEMENTWISE and arguments and all(map(_is_literal, rest)):
            first = self.visit(arguments[0])
            if masks := self.range_of(node).masks:
                keep = _all_of([_load(mask) for mask in masks])
                first = _call(self.rows, "only", x=first, keep=keep)
            if helper == "call":
                return ast.Call(callee, [first, *node.args[1:]], node.keywords)
            return ast.Call(ast.Attribute(first, name, ast.Load()), node.args, node.keywords)
        is_on_lists = self.range_of(node).is_list
        made = _call(self.rows, f"{helper}_on_lists" if is_on_lists else helper, callee)
        if is_on_lists and not any(self.range_of(k.value).masks for k in node.keywords):
            made.args += self.operands(node, arguments)
        else:
            made.args += [self.operand(side, argument) for argument in arguments]
        made.keywords = [ast.keyword(k.arg, self.operand(side, k.value)) for k in node.keywords]
        return made

    def graph_call(self, node: ast.Call, name: str) -> ast.AST:
        if name == "dot" and self.range_of(node):
            return _call(self.rows, "dot", *self.operands(node, node.args))
        masks = self.range_of(node.args[0]).masks if name in AGGREGATES else ()
        with self.guarded("", []):
            self.generic_visit(node)
        if masks:
            node.keywords = [ast.keyword("keep", _all_of([_load(mask) for mask in masks]))]
        range = self.range_of(node)
        return self.moved(node, range.side, self.guard[0]) if range and self.guard else node

    def visit_ListComp(self, node: Comprehension) -> ast.AST:
        generator = node.generators[0]
        if vertices := vertices_of(generator.iter):
            self.graph, self.side = vertices
            return self.on("edge" if self.range_of(node.elt).is_list else self.side, node.elt)
        if node not in self.ranges.edge_lists:
            self.generic_visit(node)
            return ast.ListComp(node.elt, node.generators) if self.range_of(node) else node

        edges = self.ranges.edge_lists[node]
        with self.guarded("", []):
            bindings = [(name, self.visit(iterable)) for name, iterable in edges.bindings]
        masks: list[ast.expr] = [_load(mask) for mask in edges.given_masks]
        for condition in generator.ifs:
            with self.guarded("edge", masks):
                test = _call(self.rows, "truth", self.on("edge", condition))
            bindings.append((self.ranges.masks[condition], test))
            masks = [*masks, _load(self.ranges.masks[condition])]
        with self.guarded("edge", masks):
            value = self.on("edge", node.elt)
        return self.leaf(node, _after(bindings, value))

    visit_GeneratorExp = visit_ListComp


def rewrite(source: Source, ranges: Ranges, rows: str) -> ast.FunctionDef:
    """Changes the source's tree. `rows` is the name by which it will know that module."""
    tree = source.tree
    tree.body = _Rewriter(source, ranges, rows).block(tree.body)
    return ast.fix_missing_locations(tree)
