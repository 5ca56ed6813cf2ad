"""Operations on integer columns, so that rows never meet a Python loop."""

import numpy as np
import pandas as pd

Column = np.ndarray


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
