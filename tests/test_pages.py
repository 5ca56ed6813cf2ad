"""Columns taken from a database's pages equal those that SQLite gives."""

import random
import sqlite3
from contextlib import closing

import pytest

from auditor.readers import sqlite
from auditor.readers.sqlite import Among, Database, Stored, joined

COLUMNS = {name: Stored(name, -7) for name in "abd"}


def fill(path, page_bytes, script=""):
    rng = random.Random(page_bytes)

    def number():
        bits = rng.choice([0, 1, 7, 8, 15, 16, 23, 24, 31, 32, 47, 48, 63])
        return rng.choice([None, -(1 << bits), (1 << bits) - 1, rng.getrandbits(bits)])

    rows = [(i * i * 9, number(), rng.randrange(-2, 3), number(), number(), "x" * (i % 200)) for i in range(6000)]
    with closing(sqlite3.connect(path)) as db:
        db.executescript(f"pragma page_size = {page_bytes}; create table t (a, b, c, d, note)")
        db.executemany("insert into t (rowid, a, b, c, d, note) values (?, ?, ?, ?, ?, ?)", rng.sample(rows, len(rows)))
        db.executescript(f"delete from t where rowid % 7 = 0; {script}")
        return db.execute("select ifnull(a, -7), b, ifnull(d, -7) from t order by rowid").fetchall()


def scanned(path, among=None):
    return list(joined(Database(path).scan("t", COLUMNS, among), COLUMNS).itertuples(index=False, name=None))


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(sqlite, "CHUNK_BYTES", 1 << 16)


@pytest.mark.parametrize("page_bytes", [2048, 4096, 65536])
def test_integers_of_every_size_on_scattered_pages(tmp_path, monkeypatch, page_bytes):
    expected = fill(tmp_path / "db", page_bytes)
    monkeypatch.delattr(Database, "chunks")  # so that SQLite cannot step in
    assert scanned(tmp_path / "db") == expected
    assert scanned(tmp_path / "db", Among("b", [-1, 1])) == [row for row in expected if row[1] in (-1, 1)]


@pytest.mark.parametrize(
    "script",
    [
        "update t set c = 'text' where rowid > 2e8",
        "update t set c = zeroblob(99) where rowid > 2e8",
        "update t set c = 0.5 where rowid > 2e8",
        "update t set note = zeroblob(9000) where rowid % 1000 = 0",
        "alter table t drop column note; alter table t drop column d; alter table t add column d default 5",
        "create table u (a integer primary key, b, d); insert into u select rowid, b, d from t; drop table t;"
        "alter table u rename to t",
    ],
    ids=["text", "long text", "float", "overflow", "added column", "key"],
)
def test_other_tables_give_the_same_rows(tmp_path, script):
    expected = fill(tmp_path / "db", 4096, script)
    assert scanned(tmp_path / "db") == expected
    assert scanned(tmp_path / "db", Among("b", [2])) == [row for row in expected if row[1] == 2]
