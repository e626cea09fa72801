"""A function's source: finding it, quoting it in errors, and compiling a changed tree."""

import ast
import inspect
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn


class TranslationError(Exception):
    """A vertex program uses something that the language does not have."""

    __module__ = "dy2st.vertex"


def _nested_codes(code: types.CodeType) -> Iterator[types.CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from _nested_codes(constant)


def _outline(code: types.CodeType) -> object:
    """What an edit would change, and the way in which the source was compiled would not."""
    plain = [repr(c) for c in code.co_consts if isinstance(c, int | float | str)]
    return code.co_names, code.co_varnames, plain


class Source:
    """The `def` of a function, with the line numbers of its file."""

    def __init__(self, decorated: Callable[..., Any]) -> None:
        function = inspect.unwrap(decorated)
        if not isinstance(function, types.FunctionType):
            raise TranslationError(f"{decorated!r} has no source, since it is no Python function")
        self.function = function
        self._is_wrapped = function is not decorated
        code = function.__code__
        try:
            self.lines = inspect.findsource(code)[0]
            module = ast.parse("".join(self.lines))
        except (OSError, SyntaxError) as error:
            raise TranslationError(f"there is no source for {code.co_qualname}: {error}") from None
        self.tree = self._find_in(module)
        self._names = {n.id for n in ast.walk(self.tree) if isinstance(n, ast.Name)}
        self._names.update(code.co_varnames, code.co_freevars)

    def _find_in(self, module: ast.Module) -> ast.FunctionDef:
        code = self.function.__code__
        for node in ast.walk(module):
            if not isinstance(node, ast.FunctionDef) or node.name != code.co_name:
                continue
            if min([node.lineno, *(n.lineno for n in node.decorator_list)]) != code.co_firstlineno:
                continue
            # pytest rewrites asserts.
            if any(isinstance(n, ast.Assert) for n in ast.walk(node)):
                return node
            if _outline(self._compile(node, [])) == _outline(code):
                return node
        raise TranslationError(
            f"there is no source for {code.co_qualname}: {code.co_filename} has no such def at "
            f"line {code.co_firstlineno}, or has changed since it was imported"
        )

    def refuse(self, node: ast.expr | ast.stmt, cause: str) -> NoReturn:
        code = self.function.__code__
        raise TranslationError(
            f'{cause}\n  File "{code.co_filename}", line {node.lineno}, in {code.co_name}\n'
            f"    {self.lines[node.lineno - 1].strip()}"
        )

    def fresh(self, name: str) -> str:
        """A name like this one that the function does not use."""
        unused, number = name, 1
        while unused in self._names:
            number += 1
            unused = f"{name}_{number}"
        self._names.add(unused)
        return unused

    def global_named(self, node: ast.expr) -> object:
        """What a name such as `torch.exp` stands for, or None if only a run can tell."""
        code = self.function.__code__
        if isinstance(node, ast.Attribute):
            owner = self.global_named(node.value)
            return getattr(owner, node.attr, None) if inspect.ismodule(owner) else None
        own = code.co_varnames + code.co_cellvars + code.co_freevars
        if not isinstance(node, ast.Name) or node.id in own:
            return None
        builtins: dict[str, object] = getattr(self.function, "__builtins__", {})
        return self.function.__globals__.get(node.id, builtins.get(node.id))

    def _compile(self, tree: ast.FunctionDef, helpers: list[str]) -> types.CodeType:
        """Inside a function that has its free variables, and its class for `__names`."""
        code = self.function.__code__
        scopes = code.co_qualname.split(".")[:-1]
        classes = [a for a, b in zip(scopes, [*scopes[1:], ""], strict=False) if "<" not in a + b]
        owner = classes[-1] if classes else "__"
        free = [*code.co_freevars, *helpers]
        keeps_global = "pass" if owner in free else f"global {owner}"
        outer: Any = ast.parse(
            f"def _scope({', '.join(free)}):\n {keeps_global}\n class {owner}: pass"
        )
        outer.body[0].body[1].body = [tree]
        whole = compile(outer, code.co_filename, "exec", dont_inherit=True)
        made = next(c for c in _nested_codes(whole) if c.co_name == code.co_name)
        return made.replace(co_qualname=code.co_qualname)

    def build(self, tree: ast.FunctionDef, helpers: dict[str, object]) -> Callable[..., Any]:
        """The function with another body, in which the helpers are free variables."""
        old = self.function
        try:
            code = self._compile(tree, list(helpers))
        except SyntaxError as error:
            place = ast.Pass(lineno=error.lineno or tree.lineno, col_offset=0)
            self.refuse(place, f"give this comprehension a statement of its own ({error.msg})")
        cells = dict(zip(old.__code__.co_freevars, old.__closure__ or (), strict=True))
        cells.update((name, types.CellType(value)) for name, value in helpers.items())
        closure = tuple(cells[name] for name in code.co_freevars)
        new = types.FunctionType(code, old.__globals__, old.__name__, old.__defaults__, closure)
        new.__kwdefaults__, new.__doc__ = old.__kwdefaults__, old.__doc__
        new.__dict__.update(old.__dict__)
        return self._decorate(new, tree) if self._is_wrapped else new

    def _decorate(self, function: Any, tree: ast.FunctionDef) -> Any:
        if not tree.decorator_list:
            self.refuse(tree, "it was wrapped after its def. Translate it first, and wrap that")
        for decorator in reversed(tree.decorator_list):
            code = compile(ast.Expression(decorator), self.function.__code__.co_filename, "eval")
            try:
                function = eval(code, self.function.__globals__)(function)
            except NameError as error:
                self.refuse(decorator, f"a decorator may use only global names, but {error}")
        return function
