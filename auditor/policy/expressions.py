"""The expression language: a subset of Python's syntax, type-checked and then evaluated over bounds."""

import ast
import fnmatch
import itertools
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from auditor.errors import suggest
from auditor.policy import intervals as iv
from auditor.policy.intervals import Interval, Truth, Truths
from auditor.policy.words import Words

MAX_CHARS = 10_000
MAX_DEPTH = 64
NUMBER, TEXT, TRUTH = "number", "text", "true or false"


class Text(NamedTuple):
    """For each launch, an index into the distinct words. They are in lower case, and None where unknown."""

    codes: np.ndarray
    words: Sequence[str | None]

    @property
    def exact(self) -> np.ndarray:
        return np.array([word is not None for word in self.words], bool)[self.codes]

    def take(self, rows: np.ndarray) -> "Text":
        return Text(self.codes[rows], self.words)


Lookup = Callable[[str], Any]  # a name's values: an Interval, a Text or Truths, by its type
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
_ORDER: dict[type, Callable[[Interval, Interval], Truths]] = {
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
    words: Mapping[str, Words]  # for the text fields that cannot hold just any text
    guards: Mapping[str, str]  # a name that only some launches have, and the truth that tells which


@dataclass(frozen=True)
class Expression:
    text: str
    names: frozenset[str]
    compiled: Callable[[Lookup], Truths] = field(compare=False, repr=False)
    # Its comparisons, calls and flags, which `and`, `or` and `not` join.
    tests: tuple["Expression", ...] = field(default=(), compare=False, repr=False)

    def evaluate(self, lookup: Lookup) -> Truths:
        with np.errstate(all="ignore"):  # the arithmetic turns an overflow or a division by zero into `unknown`
            return self.compiled(lookup)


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
    compiler = _Compiler(vocabulary)
    compiled = compiler.typed(tree.body, TRUTH, 0)
    return Expression(text, compiler.names(tree), compiled, tuple(compiler.tests))


def _shown(node: ast.expr) -> str:
    try:
        return repr(ast.unparse(node)[:40])
    except RecursionError:
        return "this part"


def _constant(text: str) -> Evaluate:
    value = Text(np.zeros((), np.intp), [text])
    return lambda _: value


def _compare_text(test: Callable[[str, str], Truth], a: Text, b: Text) -> Truths:
    """Runs the test once for each distinct pair of words."""
    pairs, inverse = np.unique(a.codes * len(b.words) + b.codes, return_inverse=True)
    words = ((a.words[pair // len(b.words)], b.words[pair % len(b.words)]) for pair in pairs.tolist())
    return iv.truths([None if left is None or right is None else test(left, right) for left, right in words])[inverse]


def _same_truth(a: Truths, b: Truths) -> Truths:
    return np.where((a == iv.MAYBE) | (b == iv.MAYBE), iv.MAYBE, np.where(a == b, iv.TRUE, iv.FALSE))


class _Compiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self.tests: list[Expression] = []

    def names(self, *nodes: ast.AST) -> frozenset[str]:
        found = {each.id.lower() for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
        return frozenset(found & self._vocabulary.types.keys())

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
                return TRUTH, lambda _: iv.TRUE if truth else iv.FALSE
            case ast.Constant(int() | float() as number) if number < 1 << 53:
                interval = Interval.of(number)
                return NUMBER, lambda _: interval
            case ast.Constant(str() as text):
                return TEXT, _constant(text.lower())
            case ast.Name():
                return self._name(node)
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
                tests = [self._test(self._comparison(operator, a, b, depth), a, b) for operator, (a, b) in pairs]
                return TRUTH, lambda lookup: iv.conjunction(*(test(lookup) for test in tests))
            case ast.Call(ast.Name("matches"), [subject, pattern], []):
                return TRUTH, self._test(self._matches(subject, pattern, depth), subject, pattern)
            case ast.Call(ast.Name("surely"), [condition], []):
                # What it leaves undecided decides nothing, so its tests are not among those that can lack a name.
                return TRUTH, _Compiler(self._vocabulary)._apply(iv.surely, [condition], TRUTH, depth)
            case ast.Call(ast.Name(name), [_, _] as arguments, []) if name in _FUNCTIONS:
                return NUMBER, self._apply(_FUNCTIONS[name], arguments, NUMBER, depth)
            case ast.Call():
                raise ExpressionError(
                    f"{_shown(node)}: the functions are cdiv, min, max and matches, with two arguments, and surely"
                )
        raise ExpressionError(f"{_shown(node)} is not part of the language")

    def _name(self, node: ast.Name) -> tuple[str, Evaluate]:
        name = node.id.lower()
        if name in ("true", "false"):
            return TRUTH, lambda _: iv.TRUE if name == "true" else iv.FALSE
        kind = self._vocabulary.types.get(name)
        if kind is None:
            if any(words.spelled(name) for words in self._vocabulary.words.values()):
                raise ExpressionError(f"unknown name {name!r}; to compare with text, put it in quotes")
            raise ExpressionError(f"unknown name {name!r}; {suggest(name, self._vocabulary.types)}")

        def evaluate(lookup: Lookup) -> Any:
            return lookup(name)

        return kind, self._test(evaluate, node) if kind == TRUTH else evaluate

    def _test(self, evaluate: Evaluate, *operands: ast.expr) -> Evaluate:
        """Records a test. One that reads a name which a launch cannot have is false for that launch."""
        names, all_guards = self.names(*operands), self._vocabulary.guards
        guards = {all_guards[name] for name in names & all_guards.keys()}

        def guarded(lookup: Lookup) -> Truths:
            return iv.conjunction(evaluate(lookup), *map(lookup, guards))

        test = guarded if guards else evaluate
        self.tests.append(Expression("", names, test))
        return test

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
        wanted = isinstance(operator, ast.Eq | ast.In)
        if kind == TEXT:
            tests = [self._same_text(left, candidate, depth) for candidate in candidates]

            def found(lookup: Lookup) -> Truths:
                return iv.disjunction(*(test(lookup) for test in tests))
        else:
            options = [self.typed(candidate, kind, depth) for candidate in candidates]
            same: Callable = iv.equal if kind == NUMBER else _same_truth

            def found(lookup: Lookup) -> Truths:
                value = subject(lookup)
                return iv.disjunction(*(same(value, option(lookup)) for option in options))

        return found if wanted else lambda lookup: iv.negation(found(lookup))

    def _words(self, node: ast.expr) -> Words | None:
        return self._vocabulary.words.get(node.id.lower()) if isinstance(node, ast.Name) else None

    def _same_text(self, subject: ast.expr, other: ast.expr, depth: int) -> Evaluate:
        if isinstance(subject, ast.Constant) and isinstance(other, ast.Name):
            subject, other = other, subject
        actual, wanted = self.typed(subject, TEXT, depth), self.typed(other, TEXT, depth)
        words = self._words(subject)
        covers = (words or Words()).covers
        if words and isinstance(other, ast.Constant):
            # A misspelt word would make a rule that can never fire.
            if not (word := words.spelled(str(other.value).lower())):
                raise ExpressionError(words.refusal(ast.unparse(subject), str(other.value)))
            wanted = _constant(word)
        return lambda lookup: _compare_text(covers, wanted(lookup), actual(lookup))

    def _matches(self, subject: ast.expr, pattern: ast.expr, depth: int) -> Evaluate:
        text, wanted = self.typed(subject, TEXT, depth), self.typed(pattern, TEXT, depth)
        words = self._words(subject)
        if words and isinstance(pattern, ast.Constant):
            written = str(pattern.value).lower()
            if not words.could_match(re.compile(fnmatch.translate(written))):
                raise ExpressionError(
                    f"no {ast.unparse(subject)} matches {written!r}; {suggest(written, words.choices)}"
                )
        return lambda lookup: _compare_text(fnmatch.fnmatchcase, text(lookup), wanted(lookup))
