"""Cuts a program down while it still fails."""

import ast
import warnings


def smaller_forms(node):
    """The lists of nodes that could take the node's place."""
    if isinstance(node, ast.stmt):
        yield []
        if not isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            for field in ("body", "orelse", "finalbody"):
                if block := getattr(node, field, None):
                    yield block
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.Return)) and node.value:
            yield [ast.Expr(node.value)]
    elif isinstance(node, ast.arg):
        yield []
    elif isinstance(node, ast.expr) and not isinstance(node, (ast.Name, ast.Constant)):
        yield [ast.Constant(1)]
        yield [ast.Name("x")]
        yield from ([child] for child in ast.iter_child_nodes(node) if isinstance(child, ast.expr))


def shrink(source, still_fails):
    tree = ast.parse(source)

    def is_accepted():
        try:
            candidate = ast.unparse(ast.fix_missing_locations(tree))
            with warnings.catch_warnings(action="ignore"):
                compile(candidate, "<program>", "exec")
        except (SyntaxError, ValueError):
            return False
        return still_fails(candidate)

    def shrink_field(parent, field, kind):
        value = getattr(parent, field)
        is_list = isinstance(value, list)
        items = value if is_list else [value]
        for position in reversed(range(len(items))):
            for form in smaller_forms(items[position]) if isinstance(items[position], kind) else ():
                changed = items[:position] + form + items[position + 1 :]
                if not (is_list or changed):
                    continue
                setattr(parent, field, changed if is_list else changed[0])
                if is_accepted():
                    items = changed
                    break
        setattr(parent, field, items if is_list else items[0])

    def shrink_below(node, kind):
        for field, _ in list(ast.iter_fields(node)):
            shrink_field(node, field, kind)
        for child in ast.iter_child_nodes(node):
            shrink_below(child, kind)

    # Statements go first, since each one that goes takes many expressions with it.
    for kind in (ast.stmt, ast.stmt, ast.expr, ast.stmt, ast.arg):
        shrink_below(tree, kind)
    return ast.unparse(tree)
