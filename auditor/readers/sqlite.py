"""Reads SQLite tables as NumPy columns, without touching the file or its folder."""

import os
import sqlite3
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from auditor.columns import Column
from auditor.errors import InputError

MAGIC = b"SQLite format 3\0"
CHUNK_ROWS = 1 << 17
THREADS = min(os.cpu_count() or 1, 8)
SEPARATOR = "\x1f"


class Database:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            header = file.read(100).ljust(100, b"\0")
        page_bytes, pages = int.from_bytes(header[16:18]), int.from_bytes(header[28:32])
        if path.stat().st_size < max(page_bytes * pages, 512):
            raise InputError(f"truncated: {path.stat().st_size:,} bytes of {page_bytes * pages:,}")
        for suffix in ("-wal", "-journal"):
            log = path.with_name(path.name + suffix)
            if log.exists() and log.stat().st_size:
                raise InputError(f"still being written, or its writer died: {log.name} holds unfinished changes")
        # Even a read-only connection leaves -wal and -shm files beside a WAL database, unless it is immutable.
        self._uri = path.resolve().as_uri() + ("?immutable=1" if header[18] == 2 else "?mode=ro")
        self.tables = {name for (name,) in self.rows("select name from sqlite_master where type in ('table', 'view')")}

    def rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with closing(sqlite3.connect(self._uri, uri=True, timeout=2)) as connection:
            connection.text_factory = lambda raw: raw.decode(errors="replace")
            return connection.execute(query, parameters).fetchall()

    def column_names(self, table: str) -> set[str]:
        return {name for (name,) in self.rows("select name from pragma_table_info(?)", table)}

    def optional(self, table: str, column: str) -> str:
        """SQL for an integer column that older exports lack or leave NULL."""
        return f"ifnull({column}, 0)" if column in self.column_names(table) else "0"

    def chunks(
        self, table: str, integers: Mapping[str, str], where: str = "1", text: str = ""
    ) -> Iterator[dict[str, Column]]:
        """Yield the values of SQL expressions, a range of rows at a time; `text` is one more, which gives strings.

        SQLite joins each column into one string, which NumPy parses. That is ten times as fast as fetching rows,
        and runs outside the interpreter's lock.
        """
        packed = [f"cast(group_concat({value}) as blob)" for value in integers.values()]
        packed += [f"group_concat(replace(ifnull({text}, ''), char(31), ' '), char(31))"] if text else []
        query = (
            f"select count(*), {', '.join(packed)} from {quote(table)} t where t.rowid between ? and ? and ({where})"
        )

        def fetch(first: int) -> dict[str, Column]:
            ((count, *values),) = self.rows(query, first, first + CHUNK_ROWS - 1)
            chunk = {name: _parse(table, name, value, count) for name, value in zip(integers, values, strict=False)}
            if text:
                chunk["text"] = np.array(values[-1].split(SEPARATOR) if count else [], object)
            return chunk

        with ThreadPoolExecutor(THREADS) as pool:
            pending: deque[Future] = deque()
            after = -(1 << 63)
            while (
                first := self.rows(f"select min(rowid) from {quote(table)} where rowid >= ?", after)[0][0]
            ) is not None:
                pending.append(pool.submit(fetch, first))
                after = first + CHUNK_ROWS
                if len(pending) > THREADS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def frame(self, table: str, integers: Mapping[str, str], where: str = "1", text: str = "") -> pd.DataFrame:
        """`chunks`, joined; empty where the table is absent."""
        chunks = list(self.chunks(table, integers, where, text)) if table in self.tables else []
        columns = {
            name: np.concatenate([np.empty(0, np.int64), *(chunk.pop(name) for chunk in chunks)])
            for name in [*integers, *["text"] * bool(text)]
        }
        return pd.DataFrame({name: pd.Series(c, dtype=c.dtype, copy=False) for name, c in columns.items()}, copy=False)


def quote(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _parse(table: str, name: str, packed: bytes | None, count: int) -> Column:
    try:
        values = np.fromstring(packed or b"", np.int64, sep=",")
    except ValueError:
        raise InputError(f"table {table}: a value for {name} is not an integer") from None
    if len(values) != count:
        raise InputError(f"table {table}: {count - len(values):,} rows have no value for {name}")
    return values
