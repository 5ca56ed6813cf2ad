"""Seeded properties of the expression language."""

import itertools
import operator
from contextlib import suppress
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from auditor.model.bounds import Bounds
from auditor.policy import intervals
from auditor.policy.expressions import ExpressionError, Text, parse
from auditor.policy.intervals import Interval
from auditor.policy.names import vocabulary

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


def decide(text, **facts):
    (verdict,) = np.broadcast_to(parse(text, vocabulary()).evaluate(facts.get), 1)
    return {intervals.FALSE: False, intervals.MAYBE: None, intervals.TRUE: True}[verdict]


@settings(max_examples=1500)
@given(conditions, bounds(), bounds())
def test_a_verdict_over_bounds_agrees_with_every_shape_inside(tree, m, n):
    verdict = decide(spelled(tree), m=Interval.within([m]), n=Interval.within([n]))
    inside = [[*range(b.low, b.high + 1, b.step)[:9], *([] if b.bounded else [10**6 + 1])] for b in (m, n)]
    for sizes in itertools.product(*inside):
        with suppress(ZeroDivisionError):
            assert verdict in (None, value(tree, dict(zip("mn", sizes, strict=True))))


WORDS = "m k tflops swap_ab dtype 'fp8' ( ) [ ] , < == in not and or - * / // % ** 0 7 1e308 .5 1j min matches \0 \\ :"


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(WORDS.split()), max_size=9).map(" ".join), st.sampled_from([None, 0, 5, Bounds()]))
@example("m // 0 < m % 0", Bounds())
@example("- m * m / m % 7 < .5", None)
@example("m in []", 5)
def test_any_text_is_refused_or_gives_a_verdict(text, size):
    with suppress(ExpressionError):
        number = Interval.within([size]) if isinstance(size, Bounds) else Interval.of([size])
        others = {"swap_ab": intervals.truths([None]), "dtype": Text(np.array([0]), ["fp8"])}
        assert decide(text, m=number, k=number, tflops=number, **others) in (True, False, None)


@pytest.mark.parametrize(
    ("text", "m", "verdict"),
    [
        ("m <= 64", Bounds(8161, 8192), False),
        ("m % 4 == 0", Bounds(8161, 8192), None),
        ("m % 4 == 0", Bounds.multiples(16), True),
        ("m % 128 > 64", Bounds(8161, 8191), True),
        ("m == 100", Bounds.multiples(16), False),
        ("m * 2 + 1 in [15, 17]", Bounds(8, 8), True),
        ("cdiv(m, 128) == 64 and m // 128 >= 63", Bounds(8161, 8192), True),
        ("m / 49 == 1 and m / 98 == 0.5", Bounds(49, 49), True),
        ("min(m, 64) == 64 and max(-m, -3) == -3", Bounds(100), True),
        ("1 / (m - m) > 0", Bounds(5, 5), None),
        ("surely(m > 256)", Bounds(200, 300), False),
        ("surely(m > 256)", Bounds(257, 300), True),
    ],
)
def test_bounds_decide_what_they_can(text, m, verdict):
    assert decide(text, m=Interval.within([m])) is verdict


@pytest.mark.parametrize(
    ("text", "shown", "verdict"),
    [
        ("dtype == 'float32'", "fp32", True),
        ("'FLOAT8_E4M3FN' == dtype", "fp8", True),
        ("dtype == 'fp4'", "mxfp4", True),
        ("dtype != 'fp4'", "nvfp4", False),
        ("dtype == 'mxfp4'", "fp4", None),
        ("dtype == 'mxfp4'", "nvfp4", False),
        ("dtype in ['bf16', 'Q4_K']", "q4_k", True),
        ("dtype == 'bf16'", None, None),
        ("site == 'mlp-in'", "mlp-in-2", True),
        ("site == 'mlp-in-1'", "mlp-in-2", False),
        ("arch == 'SM_90a'", "sm90", True),
    ],
)
def test_words_are_compared_by_meaning(text, shown, verdict):
    assert decide(text, **dict.fromkeys(("dtype", "site", "arch"), Text(np.array([0]), [shown]))) is verdict
