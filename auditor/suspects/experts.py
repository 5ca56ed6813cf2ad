"""How the rows of an expert launch spread over its experts. No trace shows the routing, so it is taken as even."""

import math
from typing import NamedTuple

from auditor.model.group import Group

# For what a trace leaves open. Mixtral sends a token to 2 of 8 experts, and DeepSeek-V3 to 8 of 256.
USUAL_TOP_K = 8
FEW_EXPERTS, MANY_EXPERTS = 8, 256
DENSE_ROUTING, SPARSE_ROUTING = 2 / 8, 8 / 256


class Rows(NamedTuple):
    """The mean number of rows of an expert that has any."""

    low: float
    high: float


def experts_read(pairs: float, experts: int, ep: int) -> float:
    """How many of a rank's experts get a row, if each (token, expert) pair draws among those of all `ep` ranks."""
    return experts * (1 - (1 - 1 / (experts * ep)) ** pairs)


def tokens(group: Group) -> int | None:
    return group.step.tokens if group.step else None


def likely_pairs(group: Group) -> int | None:
    """M, or failing that a guess at it from the step's tokens."""
    m, step_tokens = group.shape.hull.m, tokens(group)
    if m.value or not step_tokens:
        return m.value
    top_k = group.gemm.top_k or min(USUAL_TOP_K, group.gemm.experts or USUAL_TOP_K)
    return min(max(step_tokens * top_k, m.low), m.high)


def rows_per_expert(group: Group) -> Rows:
    pairs, experts, step_tokens = likely_pairs(group), group.gemm.experts, tokens(group)
    most = step_tokens or math.inf  # a token goes to an expert once
    if pairs and experts:
        rows = min(pairs / group.gemm.ep / experts_read(pairs, experts, group.gemm.ep), most)
        return Rows(rows, rows)
    if step_tokens:
        return Rows(max(step_tokens * SPARSE_ROUTING, 1), min(step_tokens * DENSE_ROUTING + 1, most))
    m = group.shape.hull.m
    return Rows(max(m.low / (experts or MANY_EXPERTS), 1), m.high / (experts or FEW_EXPERTS) + 1)
