"""Reads SQLite tables as NumPy columns, without touching the file or its folder."""

import json
import os
import sqlite3
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.errors import InputError
from auditor.readers.growing import GrowingColumns
from auditor.readers.pages import Irregular, PageFile, Records

MAGIC = b"SQLite format 3\0"
CHUNK_ROWS = 1 << 17
CHUNK_BYTES = 4 << 20  # smaller chunks spend their time in Python, and larger ones miss the processor's cache
THREADS = min(os.cpu_count() or 1, 8)
SEPARATOR = "\x1f"
MIN_ROW_BYTES = 16  # of a kernel or call, with its times
WAL_VERSION = 2

Chunk = dict[str, Column]
T = TypeVar("T")


class Stored(NamedTuple):
    """An integer column of a table. With `if_null`, its values and the column itself may be absent."""

    name: str
    if_null: int | None = None


class Among(NamedTuple):
    """Chooses the rows that have one of these values in a column."""

    name: str
    values: Sequence[int]


class Database:
    def __init__(self, path: Path) -> None:
        path = path.resolve()  # unfinished changes lie beside the file, not beside a link to it
        with path.open("rb") as file:
            header = file.read(100).ljust(100, b"\0")
        page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
        page_bytes = 1 << 16 if page_bytes == 1 else page_bytes  # the largest size does not fit its field
        size_bytes = path.stat().st_size
        if size_bytes < max(page_bytes * pages, 512):
            raise InputError(f"truncated: {size_bytes:,} bytes of {page_bytes * pages:,}")
        for suffix in ("-wal", "-journal"):
            log = path.with_name(path.name + suffix)
            if log.exists() and log.stat().st_size:
                raise InputError(f"still being written, or its writer died: {log.name} holds unfinished changes")
        # Even a read-only connection leaves -wal and -shm files beside a WAL database, unless it is immutable.
        self._uri = path.as_uri() + ("?immutable=1" if header[18] == WAL_VERSION else "?mode=ro")
        self.tables = {name for (name,) in self.rows("select name from sqlite_master where type in ('table', 'view')")}
        self._file = PageFile(path, page_bytes, size_bytes // page_bytes)

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self._uri, uri=True, timeout=2)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            return connection.execute(query, parameters).fetchall()

    def column_names(self, table: str) -> set[str]:
        return {name for (name,) in self.rows("select name from pragma_table_info(?)", table)}

    def most_rows(self, table: str) -> int:
        """A bound on a table's rows that needs no scan."""
        last = self.rows(f"select max(rowid) from {quote(table)}")[0][0] if table in self.tables else 0
        return min(max(last or 0, 0), self._file.pages * self._file.page_bytes // MIN_ROW_BYTES)

    def scan(self, table: str, columns: Mapping[str, Stored], among: Among | None = None) -> Iterator[Chunk]:
        """Yield stored columns under new names, a range of rows at a time. This is the fastest way through a table."""
        if table not in self.tables:
            return
        present = self.column_names(table)
        absent = {new: each.if_null for new, each in columns.items() if each.name not in present}
        absent = {new: if_null for new, if_null in absent.items() if if_null is not None}
        stored = {new: each for new, each in columns.items() if new not in absent}
        for chunk in self._scan(table, stored, among):
            rows = len(next(iter(chunk.values())))
            yield chunk | {new: np.full(rows, if_null, np.int64) for new, if_null in absent.items()}

    def _scan(self, table: str, columns: Mapping[str, Stored], among: Among | None) -> Iterator[Chunk]:
        done = 0
        with suppress(Irregular):
            for chunk in self._from_pages(table, columns, among):
                done += len(next(iter(chunk.values())))
                yield chunk
            return
        # SQLite reads the rest, or says what is wrong with it.
        values = {new: c.name if c.if_null is None else f"ifnull({c.name}, {c.if_null})" for new, c in columns.items()}
        where = f"{among.name} in ({', '.join(map(str, among.values))})" if among else "1"
        query = f"select rowid from {quote(table)} where {where} order by rowid limit 1 offset ?"
        for (first,) in self.rows(query, done):
            yield from self.chunks(table, values, f"t.rowid >= {first} and {where}")

    def _from_pages(self, table: str, columns: Mapping[str, Stored], among: Among | None) -> Iterator[Chunk]:
        # A record leaves out a primary key and generated columns.
        layout = self.rows("select name, cid, pk, hidden from pragma_table_xinfo(?)", table)
        places = {name: place for name, place, is_key, _ in layout if not is_key}
        names = {each.name for each in columns.values()} | ({among.name} if among else set())
        if not names <= places.keys() or any(is_generated for *_, is_generated in layout):
            raise Irregular
        ((root,),) = self.rows("select rootpage from sqlite_master where name = ? limit 1", table)
        leaves, step = self._file.leaves(root), CHUNK_BYTES // self._file.page_bytes

        def fetch(first: int) -> Chunk:
            records = Records(self._file, leaves[first : first + step], max(places[name] for name in names) + 1)
            if among:
                records.keep(places[among.name], among.values)
            return {new: records.values(places[each.name], each.if_null) for new, each in columns.items()}

        return _in_threads(fetch, range(0, len(leaves), step))

    def chunks(self, table: str, integers: Mapping[str, str], where: str = "1", text: str = "") -> Iterator[Chunk]:
        """Yield the values of SQL expressions, a range of rows at a time; `text` is one more, which gives strings.

        SQLite joins each column into one string, which NumPy parses. That is ten times as fast as fetching rows,
        and runs outside the interpreter's lock.
        """
        packed = [f"cast(group_concat({value}) as blob)" for value in integers.values()]
        if text:
            packed.append(f"group_concat(replace(ifnull({text}, ''), char(31), ' '), char(31))")
        query = (
            f"select count(*), {', '.join(packed)} from {quote(table)} t where t.rowid between ? and ? and ({where})"
        )

        def fetch(first: int) -> Chunk:
            ((count, *values),) = self.rows(query, first, first + CHUNK_ROWS - 1)
            chunk = {name: _parse(table, name, value, count) for name, value in zip(integers, values, strict=False)}
            if text:
                chunk["text"] = np.array(values[-1].split(SEPARATOR) if count else [], object)
            return chunk

        return _in_threads(fetch, self._chunk_starts(table))

    def _chunk_starts(self, table: str) -> Iterator[int]:
        query, after = f"select min(rowid) from {quote(table)} where rowid >= ?", -(1 << 63)
        while (first := self.rows(query, after)[0][0]) is not None:
            yield first
            after = first + CHUNK_ROWS

    def frame(self, table: str, integers: Mapping[str, str], where: str = "1", text: str = "") -> pd.DataFrame:
        """`chunks`, joined; empty where the table is absent."""
        chunks = self.chunks(table, integers, where, text) if table in self.tables else ()
        return joined(chunks, [*integers, "text"] if text else integers)

    def strings(self, table: str, column: str, ids: Iterable[int]) -> dict[int, str]:
        """The text in a column, for the rows that have these ids."""
        query = f"select id, {column} from {quote(table)} where id in (select value from json_each(?))"
        return {key: str(text) for key, text in self.rows(query, json.dumps(list(ids)))}


def joined(chunks: Iterable[Chunk], names: Iterable[str], expected_rows: int = 0) -> pd.DataFrame:
    growing = GrowingColumns(expected_rows)
    for chunk in chunks:
        growing.append(chunk)
    columns = growing.take() or {name: np.empty(0, np.int64) for name in names}
    return pd.DataFrame({name: pd.Series(c, dtype=c.dtype, copy=False) for name, c in columns.items()}, copy=False)


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _in_threads(fetch: Callable[[int], T], starts: Iterable[int]) -> Iterator[T]:
    """`map`, with as many results in hand as there are threads. An Executor's own would hold them all."""
    with ThreadPoolExecutor(THREADS) as pool:
        pending: deque[Future[T]] = deque()
        for start in starts:
            pending.append(pool.submit(fetch, start))
            if len(pending) > THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _parse(table: str, name: str, packed: bytes | None, count: int) -> Column:
    try:
        values = np.fromstring(packed or b"", np.int64, sep=",")
    except ValueError:
        raise InputError(f"table {table}: a value for {name} is not an integer") from None
    if len(values) != count:
        raise InputError(f"table {table}: {count - len(values):,} rows have no value for {name}")
    return values
