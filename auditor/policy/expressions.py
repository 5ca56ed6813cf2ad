"""The expression language: a subset of Python's syntax, type-checked and then evaluated over bounds."""

import ast
import itertools
import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from auditor.errors import suggest
from auditor.policy import intervals as iv
from auditor.policy.intervals import Interval, Truth

MAX_CHARS = 10_000
MAX_DEPTH = 64
NUMBER, TEXT, TRUTH = "number", "text", "true or false"

Lookup = Callable[[str], Any]
Evaluate = Callable[[Lookup], Any]
_ARITHMETIC = {
    ast.Add: iv.add,
    ast.Sub: iv.subtract,
    ast.Mult: iv.multiply,
    ast.Div: iv.divide,
    ast.FloorDiv: iv.floor_divide,
    ast.Mod: iv.modulo,
}
_FUNCTIONS = {"cdiv": iv.ceil_divide, "min": iv.minimum, "max": iv.maximum}
_ORDER: dict[type, Callable[[Interval, Interval], Truth]] = {
    ast.Lt: iv.less,
    ast.Gt: lambda a, b: iv.less(b, a),
    ast.LtE: lambda a, b: iv.negation(iv.less(b, a)),
    ast.GtE: lambda a, b: iv.negation(iv.less(a, b)),
}


class ExpressionError(Exception):
    pass


@dataclass(frozen=True)
class Vocabulary:
    types: Mapping[str, str]
    choices: Mapping[str, Collection[str]]  # the values, in lower case, that some text fields can have


@dataclass(frozen=True)
class Expression:
    text: str
    evaluate: Callable[[Lookup], Truth]
    names: frozenset[str]


def parse(text: str, vocabulary: Vocabulary) -> Expression:
    text = " ".join(text.split())
    if len(text) > MAX_CHARS:
        raise ExpressionError(f"longer than the limit of {MAX_CHARS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval")
    except (RecursionError, MemoryError):
        raise ExpressionError(f"nested deeper than the limit of {MAX_DEPTH}") from None
    except (SyntaxError, ValueError) as error:
        cause = getattr(error, "msg", str(error))
        raise ExpressionError(f"cannot parse {text[:60]!r}: {cause} (write ==, and, or, not; quote text)") from None
    names = frozenset(node.id.lower() for node in ast.walk(tree) if isinstance(node, ast.Name))
    return Expression(text, _Compiler(vocabulary).typed(tree.body, TRUTH, 0), names)


def _shown(node: ast.expr) -> str:
    try:
        return repr(ast.unparse(node)[:40])
    except RecursionError:
        return "this part"


class _Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary

    def typed(self, node: ast.expr, expected: str, depth: int) -> Evaluate:
        kind, evaluate = self._compile(node, depth + 1)
        if kind != expected:
            raise ExpressionError(f"{_shown(node)} is {kind}, where {expected} is needed")
        return evaluate

    def _compile(self, node: ast.expr, depth: int) -> tuple[str, Evaluate]:
        if depth > MAX_DEPTH:
            raise ExpressionError(f"nested deeper than the limit of {MAX_DEPTH}")
        match node:
            case ast.Constant(bool() as truth):
                return TRUTH, lambda _: truth
            case ast.Constant(int() | float() as number) if number < 1 << 53:
                interval = Interval.of(number)
                return NUMBER, lambda _: interval
            case ast.Constant(str() as text):
                return TEXT, lambda _: text.lower()
            case ast.Name(name):
                return self._name(name.lower())
            case ast.UnaryOp(ast.Not(), operand):
                return TRUTH, self._apply(iv.negation, [operand], TRUTH, depth)
            case ast.UnaryOp(ast.USub(), operand):
                return NUMBER, self._apply(iv.negate, [operand], NUMBER, depth)
            case ast.BoolOp(operator, values):
                combine = iv.conjunction if isinstance(operator, ast.And) else iv.disjunction
                return TRUTH, self._apply(combine, values, TRUTH, depth)
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                return NUMBER, self._apply(_ARITHMETIC[type(operator)], [left, right], NUMBER, depth)
            case ast.Compare(left, operators, rights):
                pairs = zip(operators, itertools.pairwise([left, *rights]), strict=True)
                tests = [self._comparison(operator, a, b, depth) for operator, (a, b) in pairs]
                return TRUTH, lambda lookup: iv.conjunction(*(test(lookup) for test in tests))
            case ast.Call(ast.Name("matches"), [_, _] as arguments, []):
                return TRUTH, self._apply(_matches, arguments, TEXT, depth)
            case ast.Call(ast.Name(name), [_, _] as arguments, []) if name in _FUNCTIONS:
                return NUMBER, self._apply(_FUNCTIONS[name], arguments, NUMBER, depth)
            case ast.Call():
                raise ExpressionError(
                    f"{_shown(node)}: the functions are cdiv, min, max and matches, with two arguments"
                )
        raise ExpressionError(f"{_shown(node)} is not part of the language")

    def _name(self, name: str) -> tuple[str, Evaluate]:
        if name in ("true", "false"):
            return TRUTH, lambda _: name == "true"
        kind = self._vocabulary.types.get(name)
        if kind is None:
            if any(name in values for values in self._vocabulary.choices.values()):
                raise ExpressionError(f"unknown name {name!r}; to compare with text, put it in quotes")
            raise ExpressionError(f"unknown name {name!r}; {suggest(name, self._vocabulary.types)}")
        if kind == NUMBER:
            return kind, lambda lookup: Interval.of(lookup(name))
        if kind == TEXT:
            return kind, lambda lookup: (lookup(name) or "").lower() or None
        return kind, lambda lookup: lookup(name)

    def _apply(self, function: Callable, arguments: list[ast.expr], kind: str, depth: int) -> Evaluate:
        parts = [self.typed(argument, kind, depth) for argument in arguments]
        return lambda lookup: function(*(part(lookup) for part in parts))

    def _comparison(self, operator: ast.cmpop, left: ast.expr, right: ast.expr, depth: int) -> Evaluate:
        if type(operator) in _ORDER:
            return self._apply(_ORDER[type(operator)], [left, right], NUMBER, depth)
        if isinstance(operator, ast.Eq | ast.NotEq):
            candidates = [right]
        elif isinstance(operator, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            candidates = right.elts
        else:
            raise ExpressionError("compare with <, <=, >, >=, ==, != or `in [a, b]`")
        kind, subject = self._compile(left, depth + 1)
        for candidate in candidates:
            self._check_choice(left, candidate)
        options = [self.typed(candidate, kind, depth) for candidate in candidates]
        same: Callable = iv.equal if kind == NUMBER else lambda a, b: None if a is None or b is None else a == b
        wanted = isinstance(operator, ast.Eq | ast.In)

        def evaluate(lookup: Lookup) -> Truth:
            value = subject(lookup)
            found = iv.disjunction(*(same(value, option(lookup)) for option in options))
            return found if wanted else iv.negation(found)

        return evaluate

    def _check_choice(self, name: ast.expr, value: ast.expr) -> None:
        """A misspelt value would make a rule that can never fire."""
        match name, value:
            case ast.Name(field), ast.Constant(str() as text) if field.lower() in self._vocabulary.choices:
                choices = self._vocabulary.choices[field.lower()]
                if text.lower() not in choices:
                    raise ExpressionError(f"no {field} is called {text!r}; {suggest(text, choices)}")


def _matches(text: str | None, pattern: str | None) -> Truth:
    return None if text is None or pattern is None else fnmatchcase(text, pattern)
