"""Reads the integer columns of a large SQLite table straight from its pages, thousands of rows at a time.

SQLite spends most of a scan handing values over one by one. The layout of its pages is public and fixed
(https://www.sqlite.org/fileformat2.html, "B-tree Pages" and "Record Format"), so NumPy can take them where they lie.
A table that this cannot read raises Irregular, and is left to SQLite.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from auditor.columns import Column

INTERIOR_PAGE, LEAF_PAGE = 0x05, 0x0D
MAX_DEPTH = 20  # SQLite's own limit
# A record's header gives each value a type. 1 to 4 are integers of that many bytes, and 5 and 6 of six and eight.
# From FIRST_TEXT on, a type is a text or blob of (type - FIRST_TEXT) // 2 bytes.
NULL, INT48, INT64, FLOAT, ZERO, ONE, FIRST_TEXT = 0, 5, 6, 7, 8, 9, 12
MAX_RESERVED_BYTES = 255  # at the end of each page, for extensions
VARINT_GOES_ON = 0x80
PADDING_BYTES = 16 << 10  # so that reading past a damaged last record stays inside the buffer


class Irregular(Exception):
    """A column holds other values than integers, follows a long text, or is damaged."""


@dataclass(frozen=True)
class PageFile:
    path: Path
    page_bytes: int
    pages: int

    @property
    def unbroken_bytes(self) -> int:
        """How much of a record is sure to lie on its leaf, by the format's formula. The rest may overflow."""
        return (self.page_bytes - MAX_RESERVED_BYTES - 12) * 32 // 255 - 23

    def read(self, numbers: Column) -> Column:
        """These pages, end to end."""
        if numbers.min() < 2 or numbers.max() > self.pages:
            raise Irregular
        data = np.empty(len(numbers) * self.page_bytes + PADDING_BYTES, np.uint8)
        data[-PADDING_BYTES:] = 0
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1) != 1)  # of each run of adjacent pages
        ends = [*firsts[1:].tolist(), len(numbers)]
        with self.path.open("rb", buffering=0) as file:
            for first, end, number in zip(firsts.tolist(), ends, numbers[firsts].tolist(), strict=True):
                file.seek((number - 1) * self.page_bytes)
                run = data.data[first * self.page_bytes : end * self.page_bytes]
                if file.readinto(run) != len(run):
                    raise Irregular
        return data

    def leaves(self, root: int) -> Column:
        """The numbers of the pages that hold a table's rows, in order."""
        level = np.array([root])
        for _ in range(MAX_DEPTH):
            if self.read(level[:1])[0] == LEAF_PAGE:
                return level
            data = self.read(level)
            cells, page = _cells(data, self.page_bytes, INTERIOR_PAGE)
            # Each cell begins with a child's number, and the page's header ends with that of its last child.
            last_children = np.arange(len(level)) * self.page_bytes + 8
            order = np.argsort(np.concatenate([page, np.arange(len(level))]), kind="stable")
            level = _at_every_byte(data, ">u4")[np.concatenate([cells, last_children])[order]].astype(np.int64)
            if len(level) > self.pages:
                break
        raise Irregular


class Records:
    """The rows on some leaf pages, as far as their first `columns` columns."""

    def __init__(self, file: PageFile, leaves: Column, columns: int) -> None:
        self._data = data = file.read(leaves)
        cells, _ = _cells(data, file.page_bytes, LEAF_PAGE)
        # A cell is the record's length, the row's id and the record. A record is its header's length, types and values.
        start = _after_varint(data, _after_varint(data, cells))
        header = _at_every_byte(data, f"V{columns + 1}")[start].view(np.uint8).reshape(-1, columns + 1).T.copy()
        header_bytes, self._types = header[0], header[1:]
        if (header_bytes <= columns).any() or (header >= VARINT_GOES_ON).any():
            raise Irregular
        self._first_value = start + header_bytes
        self._sizes = _value_bytes(self._types)
        self._offsets = np.zeros(self._types.shape, np.int16)
        for column in range(1, columns):
            np.add(self._offsets[column - 1], self._sizes[column - 1], out=self._offsets[column])
        if (header_bytes + self._offsets[-1] + self._sizes[-1] > file.unbroken_bytes).any():
            raise Irregular

    def keep(self, column: int, wanted: Sequence[int]) -> None:
        """Drop the rows whose value in this column is not one of those wanted."""
        rows = np.flatnonzero(np.isin(self.values(column, -1), wanted))
        self._first_value = self._first_value[rows]
        self._types, self._sizes, self._offsets = (
            each.take(rows, axis=1) for each in (self._types, self._sizes, self._offsets)
        )

    def values(self, column: int, if_null: int | None) -> Column:
        types, sizes = self._types[column], self._sizes[column]
        if (types > ONE).any() or (types == FLOAT).any():
            raise Irregular
        widest = sizes.max(initial=0)
        if widest == 0:
            values = (types == ONE).astype(np.int64)
        else:
            at = self._first_value + self._offsets[column]
            if widest == 1:
                values = self._data.view(np.int8).take(at).astype(np.int64)
            else:
                # Values are big-endian, so the eight bytes from a value's start hold it at their top.
                values = _at_every_byte(self._data, "<i8")[at].byteswap(inplace=True)
                values >>= 64 - 8 * sizes
            if not sizes.all():
                values *= sizes > 0
                values += types == ONE
        if if_null != 0 and not types.all():
            if if_null is None:
                raise Irregular
            values[types == NULL] = if_null
        return values


def _value_bytes(types: Column) -> Column:
    """Arithmetic on bytes is many times as fast here as a look-up table."""
    sizes = types * (types <= FLOAT)
    sizes += (types == INT48) | (types == FLOAT)
    sizes += (types == INT64) * np.uint8(2)
    if types.max(initial=0) > FIRST_TEXT:
        sizes += (np.maximum(types, FIRST_TEXT) - FIRST_TEXT) // 2
    return sizes


def _cells(data: Column, page_bytes: int, kind: int) -> tuple[Column, Column]:
    """Where each cell of these pages begins, and the page that it is on."""
    pages = data[:-PADDING_BYTES].reshape(-1, page_bytes)
    counts = pages[:, 3].astype(np.int64) << 8 | pages[:, 4]
    header_words = 4 if kind == LEAF_PAGE else 6
    pointers = pages.view(">u2")[:, header_words : header_words + counts.max()]
    if (pages[:, 0] != kind).any() or pointers.shape[1] < counts.max():
        raise Irregular
    within = pointers[np.arange(pointers.shape[1]) < counts[:, None]].astype(np.int64)
    if (within >= page_bytes).any():
        raise Irregular
    page = np.repeat(np.arange(len(pages)), counts)
    return page * page_bytes + within, page


def _after_varint(data: Column, at: Column) -> Column:
    at, goes_on = at.copy(), np.ones(len(at), bool)
    for _ in range(8):
        byte = data.take(at)
        at += goes_on
        goes_on &= byte >= VARINT_GOES_ON
        if not goes_on.any():
            return at
    raise Irregular


def _at_every_byte(data: Column, dtype: str) -> Column:
    """A view whose item i is the value that begins at byte i."""
    return np.ndarray(len(data) - np.dtype(dtype).itemsize + 1, dtype, data, strides=(1,))
