"""Notice when a dataset's `__getitem__` goes on to another index, as it may after a load error.

The source shows which lines would change the index. Most datasets have none. The others are traced
while they load an item, to see whether such a line runs.
"""

import ast
import inspect
import sys
import textwrap
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FrameType
from typing import Any

LIBRARIES = ("torch.", "datasets.")  # whose datasets deliver the items that were asked for
# For each line that changes the index: its variable, and how often that may be set without a retry.
_Changes = dict[int, tuple[str, int]]


class RetryTracer:
    """Runs one dataset class's `__getitem__`, and detects whether it changed its index."""

    def __init__(self, dataset_type: type) -> None:
        self._changes: dict[CodeType, _Changes] = {}
        methods = ["__getitem__"]
        for name in methods:  # which grows by the methods that are given the index
            for code in _definitions(dataset_type, name):
                changes, called = _index_changes(code)
                methods += called.difference(methods)
                self._changes |= {code: changes} if changes else {}

    def call(self, load: Callable[[], Any]) -> tuple[Any, bool]:
        """Return the item that `load` returns, and whether it may be another index's."""
        if not self._changes:
            return load(), False
        previous, has_retried = sys.gettrace(), False
        if previous and getattr(previous, "__module__", None) != __name__:
            return load(), True  # a debugger is tracing already

        def trace_call(frame: FrameType, *_: Any) -> Any:
            changes, runs = self._changes.get(frame.f_code), Counter[str]()

            def trace_line(frame: FrameType, event: str, _: Any) -> Any:
                nonlocal has_retried
                if event == "line" and changes and frame.f_lineno in changes:
                    name, allowed = changes[frame.f_lineno]
                    runs[name] += 1
                    has_retried |= runs[name] > allowed
                return trace_line

            return trace_line if changes else None

        sys.settrace(trace_call)
        try:
            return load(), has_retried
        finally:
            sys.settrace(previous)


def _definitions(dataset_type: type, name: str) -> Iterator[CodeType]:
    """Yield the code of a method in a class and in its bases, and that of its decorators."""
    for function in (vars(each).get(name) for each in dataset_type.__mro__):
        while inspect.isfunction(function):
            if not function.__globals__.get("__name__", "").startswith((*LIBRARIES, "ctcaudit.")):
                yield function.__code__
            function = getattr(function, "__wrapped__", None)


@cache
def _index_changes(code: CodeType) -> tuple[_Changes, set[str]]:
    """Return the lines of a method that change its index, and the methods that it gives one to."""
    try:
        lines, first = inspect.getsourcelines(code)
        method: Any = ast.parse(textwrap.dedent("".join(lines))).body[0]
        index = method.args.args[1].arg
    except (OSError, SyntaxError, IndexError, AttributeError):
        return {}, set()
    ast.increment_lineno(method, first - 1)
    lookups = list(_lookups(method))
    keys = {name for _, _, key in lookups for name in _operands(key)}
    allowed, changes = {index: 0}, {}
    for statement, name, value in sorted(_assignments(method), key=lambda each: each[0].lineno):
        is_loop = isinstance(statement, ast.For)
        is_conditional = is_loop or statement not in method.body
        if name not in allowed and name in keys and allowed.keys() & _operands(value):
            allowed[name] = int(is_conditional)  # a copy of the index
        is_unrelated = allowed.keys().isdisjoint(getattr(x, "id", "") for x in ast.walk(value))
        if name in allowed and (is_unrelated or (is_conditional and not _renumbers(value, name))):
            changes[statement.body[0].lineno if is_loop else statement.lineno] = name, allowed[name]
    by_index = {name for _, name, key in lookups if allowed.keys() & _operands(key)}
    returned = [each.value for each in ast.walk(method) if isinstance(each, ast.Return)]
    for node, name, key in lookups:  # as in `self.load(0)`, after `self.load(index)` has failed
        is_own = ast.unparse(key) in allowed or _renumbers(key, index)
        if name in by_index and not is_own and (isinstance(node, ast.Call) or node in returned):
            is_only_one = sum(each == name for _, each, _ in lookups) == 1
            changes.setdefault(key.lineno, (name, int(is_only_one)))
    return changes, by_index


def _lookups(method: ast.AST) -> Iterator[tuple[ast.expr, str, ast.expr]]:
    """Yield each `self.name[key]` and `self.name(key)`, with its name and its key."""
    for node in ast.walk(method):
        match node:
            case ast.Subscript(ast.Attribute(owner, name), key) | ast.Call(
                ast.Attribute(owner, name), [key, *_]
            ) if ast.unparse(owner).startswith(("self", "super(")):
                if (ast.unparse(owner), name) != ("self", "__getitem__"):  # seen without a trace
                    yield node, name, key


def _assignments(method: ast.AST) -> Iterator[tuple[Any, str, ast.expr]]:
    """Yield each statement that sets one variable, with the variable's name and its new value."""
    for node in ast.walk(method):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.For(ast.Name(name), value):
                yield node, name, value
            case ast.AugAssign(ast.Name(name) as target, operator, value):
                yield node, name, ast.BinOp(target, operator, value)


def _operands(value: ast.expr) -> set[str]:
    """Return the variables that a number, or a range of numbers, is computed from."""
    match value:
        case ast.Name(name):
            return {name}
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return _operands(left) | _operands(right)
        case ast.Call(ast.Name("range" | "int"), [start, *_]):
            return _operands(start)
    return set()


def _renumbers(value: ast.expr, index: str) -> bool:
    """Return whether `value` is the same sample's index in another numbering, or of another type.

    Examples are `self.order[index]`, `index - len(part)`, `index % size` and `index.item()`.
    """
    match value:
        case ast.BinOp(_, ast.Sub(), ast.Constant()):
            return False
        case (
            ast.Subscript(_, ast.Name(name))
            | ast.BinOp(ast.Name(name), ast.Sub() | ast.Mod() | ast.FloorDiv())
            | ast.Call(ast.Attribute(ast.Name(name)))
            | ast.Call(ast.Name("int"), [ast.Name(name)])
        ):
            return name == index
    return False
