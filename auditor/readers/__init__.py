"""A file becomes one Trace. Formats are recognised by content, never by name."""

import sqlite3
import tempfile
from collections.abc import Sequence
from pathlib import Path

from auditor.errors import InputError
from auditor.readers import (
    files,
    graph_capture,
    kineto,
    losses,
    nsys,
    nsys_csv,
    rocpd,
    rocprof_csv,
    rocprof_json,
    rocprof_v1,
    rpd,
    sqlite,
    tables,
)
from auditor.readers.kinds import Kind, kind_of
from auditor.readers.trace import Trace


def read_trace(path: Path, captures: Sequence[Path] = ()) -> Trace:
    try:
        trace = _read(path, captures)
    except (InputError, sqlite3.Error, OverflowError) as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged, with a value of the wrong type: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    losses.check_dispatches(trace)
    return trace


def _read(path: Path, captures: Sequence[Path]) -> Trace:
    kind = kind_of(path)
    with files.unpacked(path) as plain:
        match kind:
            case Kind.NSYS_REPORT:
                with tempfile.TemporaryDirectory(prefix="audit-") as folder:
                    return _read_database(nsys.export(plain, Path(folder, "export.sqlite")), path)
            case Kind.DATABASE:
                return _read_database(plain, path)
            case Kind.ROCPROF_JSON:
                return rocprof_json.read(plain)
            case Kind.ROCPROF_V1_JSON:
                return rocprof_v1.read_json(plain, path)
            case Kind.KINETO:
                trace = kineto.read(kineto.Profile.load(plain))
                if trace.column("node").any() and (captures := captures or graph_capture.beside(path)):
                    graph_capture.join(trace, captures)
                return trace
        header = tables.find_header(files.head_text(plain))
        assert header
        trace = nsys_csv.read(plain, header) if kind is Kind.NSYS_CSV else rocprof_csv.read(plain, header, path)
        if not trace.lanes:
            trace.add_gap("The CSV has a header and no kernels. Export or copy it again.")
        return trace


def _read_database(plain: Path, path: Path) -> Trace:
    db = sqlite.Database(plain)
    if {"StringIds", nsys.KERNELS} & db.tables:
        return nsys.read(db)
    if any(table.startswith(rocpd.DISPATCHES) for table in db.tables):
        return rocpd.read(db)
    if "rocpd_op" in db.tables:
        return rpd.read(db)
    if "KERN" in db.tables:
        return rocprof_v1.read_database(db, path)
    raise InputError("an SQLite database without the tables of nsys, rocpd, rocmProfileData or rocprof")
