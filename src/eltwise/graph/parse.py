"""Formulas given as text. The text is read with `ast` against a whitelist and never executed."""

import ast
import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from keyword import iskeyword
from typing import Any, NoReturn

from eltwise.errors import ParseError
from eltwise.graph.symbol import Symbol, as_node
from eltwise.graph.watch import Wrapper

MAX_LENGTH = 50_000
MAX_DEPTH = 200

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_REMEDIES: dict[type, str] = {
    ast.IfExp: "write where(condition, a, b)",
    ast.BoolOp: "write (a > 0) & (b > 0), or |",
    ast.Not: "write ~(x > 0)",
    ast.Attribute: "call functions by their bare name, as in exp(x)",
}

_Evaluate = Callable[[Mapping[str, Any]], Any]


class TextFormula(Wrapper):
    """A formula whose parameters are the free names of a text, in order of first appearance."""

    def __init__(self, text: str, functions: Mapping[str, Callable[..., Any]]) -> None:
        if len(text) > MAX_LENGTH:
            raise ParseError(
                f"The formula has {len(text):,} characters; the limit is {MAX_LENGTH:,}."
            )
        self.text = text.removeprefix("\ufeff").strip()
        self._functions = functions
        self._names: dict[str, None] = {}
        try:
            # The brackets let a formula run over several lines.
            tree = ast.parse(f"[{self.text}\n]", mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = error.msg if isinstance(error, SyntaxError) else "it is too deep or not text"
            stop = "" if reason.endswith("?") else "."
            raise ParseError(
                f"Cannot read the formula {_shortened(self.text)}: {reason}{stop}"
            ) from None
        if not isinstance(tree, ast.List) or not tree.elts:
            raise ParseError(
                f"Cannot read the formula {_shortened(self.text)}: write an expression."
            )
        (first, *others) = tree.elts
        self._returns_tuple = bool(others) or isinstance(first, ast.Tuple)
        outputs = first.elts if isinstance(first, ast.Tuple) and not others else tree.elts
        self._outputs = [self._value(output, 0) for output in outputs]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in self._names])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        values = self.__signature__.bind(*args, **kwargs).arguments
        results = tuple(output(values) for output in self._outputs)
        return results if self._returns_tuple else results[0]

    def wrapped(self) -> tuple[object, ...]:
        return ()

    def _value(self, tree: ast.expr, depth: int) -> _Evaluate:
        if depth > MAX_DEPTH:
            raise ParseError(f"The formula is nested more than {MAX_DEPTH} deep.")
        match tree:
            case ast.Constant(value=int() | float() as literal):
                return self._number(tree, literal)
            case ast.Name(id=name) if name in _CONSTANTS:
                return self._number(tree, _CONSTANTS[name])
            case ast.Name(id=name) if not iskeyword(name):  # as it can be in other letters
                self._names[name] = None
                return lambda values: Symbol(as_node(values[name]))
            case ast.UnaryOp(op=op, operand=operand):
                function, inner = self._operator(op), self._value(operand, depth + 1)
                return lambda values: function(inner(values))
            case ast.BinOp():
                return self._chain(*_flattened(tree), depth)
            case ast.Compare(left=left, ops=[op], comparators=[right]):
                return self._chain(left, iter([(op, right)]), depth)
            case ast.Compare():
                self._refuse(tree, "write (a < x) & (x < b)")
            case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
                return self._call(name, args, keywords, depth + 1)
            case ast.Call(func=callee):
                self._refuse(callee)
        return self._refuse(tree)

    def _number(self, tree: ast.expr, literal: float) -> _Evaluate:
        if isinstance(literal, int) and literal.bit_length() > 1023:
            raise ParseError("The formula holds an integer too large for a float.")
        # Traced, so that Python never evaluates 9 ** 9 ** 9.
        return lambda _: Symbol(as_node(literal))

    def _chain(
        self, first: ast.expr, rest: Iterator[tuple[ast.AST, ast.expr]], depth: int
    ) -> _Evaluate:
        start = self._value(first, depth + 1)
        steps = [(self._operator(op), self._value(right, depth + 1)) for op, right in rest]

        def evaluate(values: Mapping[str, Any]) -> Any:
            result = start(values)
            for function, right in steps:
                result = function(result, right(values))
            return result

        return evaluate

    def _call(
        self, name: str, args: list[ast.expr], keywords: list[ast.keyword], depth: int
    ) -> _Evaluate:
        if name not in self._functions:
            from difflib import get_close_matches

            meant = f"{name}imum" if name in ("max", "min") else name  # and not fmax or fmin
            close = get_close_matches(meant, self._functions, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise ParseError(f"The formula calls {_shortened(name)}, an unknown function.{hint}")
        function = self._functions[name]
        trees = {item.arg or "**": item.value for item in keywords}
        if len(trees) < len(keywords):
            raise ParseError(f"The formula gives {name} the same keyword twice.")
        try:
            bound = inspect.signature(function).bind(*args, **trees).arguments
        except TypeError as error:
            raise ParseError(f"The formula calls {name} wrongly: {error}.") from None
        static = getattr(getattr(function, "formula", None), "static", ())
        fixed = [bound[key] for key in static if key in bound]

        def argument(tree: ast.expr) -> _Evaluate:
            return self._whole_number(tree) if tree in fixed else self._argument(tree, depth)

        positional = list(map(argument, args))
        named = {key: argument(tree) for key, tree in trees.items()}
        return lambda values: function(
            *(arg(values) for arg in positional), **{key: arg(values) for key, arg in named.items()}
        )

    def _whole_number(self, tree: ast.expr) -> _Evaluate:
        """For a static argument, such as an axis, which must not be traced."""
        match tree:
            case ast.Constant(int(number)):
                return lambda _: number
            case ast.UnaryOp(ast.USub(), ast.Constant(int(number))):
                return lambda _: -number
        return self._refuse(tree, "write a whole number there")

    def _argument(self, tree: ast.expr, depth: int) -> _Evaluate:
        """A value, or one of the settings that functions take."""
        match tree:
            case ast.Constant(value=str() | bool() | None as setting):
                return lambda _: setting
            case ast.Tuple(elts=elements) | ast.List(elts=elements):
                items = [self._value(element, depth + 1) for element in elements]
                return lambda values: tuple(item(values) for item in items)
        return self._value(tree, depth)

    def _operator(self, op: ast.AST) -> Callable[..., Any]:
        return _OPERATORS.get(type(op)) or self._refuse(op)

    def _refuse(self, tree: ast.AST, remedy: str | None = None) -> NoReturn:
        found = ast.get_source_segment(f"[{self.text}\n]", tree) or type(tree).__name__
        remedy = remedy or _REMEDIES.get(type(tree), "use names, numbers, operators and functions")
        raise ParseError(f"A formula cannot hold {_shortened(found)}: {remedy}.")


def _flattened(tree: ast.expr) -> tuple[ast.expr, Iterator[tuple[ast.AST, ast.expr]]]:
    """`a + b + c` as a start and steps, so that a long sum does not count as deep nesting."""
    steps: list[tuple[ast.AST, ast.expr]] = []
    while isinstance(tree, ast.BinOp):
        steps.append((tree.op, tree.right))
        tree = tree.left
    return tree, reversed(steps)


def _shortened(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
