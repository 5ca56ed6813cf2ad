"""Operations on integer columns, so that rows never meet a Python loop."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np
import pandas as pd

Column = np.ndarray
T = TypeVar("T", bound=Hashable)
_HASH_BASE = np.uint64(0x9E3779B97F4A7C15)  # odd, so that it has an inverse
_INVERSE_HASH_BASE = np.uint64(pow(int(_HASH_BASE), -1, 1 << 64))


def distinct(*columns: Column) -> tuple[Column, Column]:
    """Number the distinct rows of some integer columns: a code for each row, and one row for each code."""
    rows = len(columns[0])
    key, span = np.zeros(rows, np.int64), 1
    for column in columns if rows else ():
        low, high = int(column.min()), int(column.max())
        if low == high:
            continue
        if high - low >= 1 << 31:
            column, values = pd.factorize(column)
            low, high = 0, len(values) - 1
        if span * (high - low + 1) >= 1 << 62:
            key, values = pd.factorize(key)
            span = len(values)
        key *= high - low + 1
        key += column
        key -= low
        span *= high - low + 1
    codes, values = pd.factorize(key, size_hint=1024)
    example = np.empty(len(values), np.int64)
    example[codes] = np.arange(rows)
    return codes.astype(np.int32), example


def take(values: Column, rows: Column, missing: int = -1) -> Column:
    """`values[rows]`, with `missing` where the row is -1."""
    if not len(values):
        return np.full(len(rows), missing, values.dtype)
    taken = values[rows]
    taken[rows < 0] = missing
    return taken


def find(keys: Column, wanted: Column) -> Column:
    """The first row of `keys` that equals each wanted value, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys, kind="stable")
    rows = order[np.minimum(np.searchsorted(keys[order], wanted), len(keys) - 1)]
    return np.where(keys[rows] == wanted, rows, -1)


def sums(codes: Column, values: Column, size: int) -> Column:
    """The exact integer total of `values` for each code."""
    totals = np.zeros(size, np.int64)
    np.add.at(totals, codes, values)
    return totals


def spans(starts: Column, size: int) -> Column:
    """The length of each run of rows, given where each starts."""
    return np.diff(starts, append=size)


def distinct_runs(codes: Column, starts: Column) -> tuple[Column, Column]:
    """Number the distinct runs of a column of small codes: a code for each run, and one run for each code.

    Runs are compared by a 64-bit polynomial hash, in which the code -1 counts for nothing.
    """
    if not len(starts):
        return np.empty(0, np.int32), np.empty(0, np.int64)
    random = np.random.default_rng(0).integers(1 << 64, size=int(codes.max()) + 2, dtype=np.uint64)
    random[-1] = 0
    powers = np.full(len(codes), _HASH_BASE)
    np.cumprod(powers, out=powers)
    powers *= random[codes]
    hashes = np.add.reduceat(powers, starts)
    # Each run was summed with the powers of its place in the column. The inverse powers move it to the start.
    powers.fill(_INVERSE_HASH_BASE)
    hashes *= np.cumprod(powers, out=powers)[starts]
    found, values = pd.factorize(hashes, size_hint=1024)
    example = np.empty(len(values), np.int64)
    example[found] = np.arange(len(starts))
    return found.astype(np.int32), example


def intern(values: Iterable[T]) -> tuple[Column, list[T]]:
    """A code for each value, and the distinct values."""
    numbered: dict[T, int] = {}
    return np.array([numbered.setdefault(value, len(numbered)) for value in values], np.int32), list(numbered)
