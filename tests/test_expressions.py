"""Seeded properties of the expression language."""

import itertools
import operator
from contextlib import suppress
from fractions import Fraction

from hypothesis import example, given, settings
from hypothesis import strategies as st

from auditor.model.bounds import Bounds
from auditor.policy.expressions import ExpressionError, parse
from auditor.policy.facts import vocabulary

ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}
ARITHMETIC |= {"/": lambda a, b: Fraction(a) / b}
FUNCTIONS = {"min": min, "max": max, "cdiv": lambda a, b: -(-a // b)}
TESTS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne, ">": operator.gt}
LOGIC = {"and": lambda a, b: a and b, "or": lambda a, b: a or b, "and not": lambda a, b: a and not b}

leaves = st.one_of(st.sampled_from("mn"), st.sampled_from([0, 1, 2, 3, 4, 7, 16, 64, 100]))
numbers = st.recursive(
    leaves, lambda sub: st.tuples(st.sampled_from([*ARITHMETIC, *FUNCTIONS]), sub, sub), max_leaves=4
)
comparisons = st.tuples(st.sampled_from(list(TESTS)), numbers, numbers)
conditions = st.recursive(comparisons, lambda sub: st.tuples(st.sampled_from(list(LOGIC)), sub, sub), max_leaves=3)


@st.composite
def bounds(draw):
    step, first, count = draw(st.sampled_from([1, 1, 4, 16])), draw(st.integers(1, 70)), draw(st.integers(0, 8))
    return Bounds(first * step, (first + count) * step, step) if draw(st.integers(0, 5)) else Bounds(first)


def spelled(tree):
    if not isinstance(tree, tuple):
        return str(tree)
    name, a, b = tree
    return f"{name}({spelled(a)}, {spelled(b)})" if name in FUNCTIONS else f"({spelled(a)} {name} {spelled(b)})"


def value(tree, sizes):
    if not isinstance(tree, tuple):
        return sizes.get(tree, tree)
    name, a, b = tree
    return (ARITHMETIC | FUNCTIONS | TESTS | LOGIC)[name](value(a, sizes), value(b, sizes))


@settings(max_examples=2000)
@given(conditions, bounds(), bounds())
def test_a_verdict_over_bounds_agrees_with_every_shape_inside(tree, m, n):
    verdict = parse(spelled(tree), vocabulary()).evaluate({"m": m, "n": n}.get)
    inside = [[*range(b.low, b.high + 1, b.step)[:9], *[10**6 + 1] * (not b.bounded)] for b in (m, n)]
    for sizes in itertools.product(*inside):
        with suppress(ZeroDivisionError):
            assert verdict in (None, value(tree, dict(zip("mn", sizes, strict=True))))


WORDS = "m k tflops swap_ab dtype 'fp8' ( ) [ ] , < == in not and or - * / // % ** 0 7 1e308 .5 1j min matches \0 \\ :"


@settings(max_examples=3000)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join), st.sampled_from([None, 0, 5, Bounds()]))
@example("m // 0 < m % 0", Bounds())
@example("- m * m / m % 7 < .5", None)
@example("m in []", 5)
def test_any_text_is_refused_or_gives_a_verdict(text, size):
    with suppress(ExpressionError):
        facts = dict.fromkeys(("m", "k", "tflops"), size)
        assert parse(text, vocabulary()).evaluate(facts.get) in (True, False, None)
