"""A file becomes one Trace. Formats are recognised by content, never by name."""

import re
import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from auditor.errors import InputError
from auditor.readers import (
    files,
    graph_capture,
    kineto,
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
from auditor.readers.trace import Trace

# When one run left several of these under one stem, the earliest is read.
_SUFFIXES = (".sqlite", ".sqlite3", ".db", ".rpd", ".csv", ".json", ".nsys-rep")


class NotATrace(InputError):
    """A well-formed file of another kind. Inside a directory it is passed over."""


def read_trace(path: Path, captures: Sequence[Path] = ()) -> Trace:
    try:
        return _read(path, captures)
    except (InputError, sqlite3.Error, OverflowError) as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: damaged, with a value of the wrong type: {error}") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None


def _kind(path: Path) -> str:
    if path.exists() and not path.is_file():
        raise InputError("not a regular file; save it to one first")
    start = files.head(path, 64)
    if start.startswith(sqlite.MAGIC):
        return "sqlite"
    if start.startswith(nsys.REPORT_MAGIC):
        return "report"
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise InputError("saved as UTF-16; save it as UTF-8")
    text = files.head_text(path)
    if not text.strip():
        raise InputError("the file is empty")
    if re.match(r'\s*(\{\s*"|\[\s*\{)', text):
        if f'"{rocprof_json.ROOT_KEY}"' in text:
            return "rocprofv3 json"
        if re.search('"(traceEvents|deviceProperties)"', text):
            return "rocprof v1 json" if '"BeginNs"' in text else "kineto"
        raise NotATrace("JSON, but neither a PyTorch profile nor rocprof's output")
    if header := tables.find_header(text):
        if rocprof_csv.matches(header) or nsys_csv.matches(header):
            return "csv"
        if header.pick("totaldurationns", "instances"):
            raise NotATrace(
                "a summary with no launches; use rocprofv3's --kernel-trace output (_results.db or "
                "_kernel_trace.csv), rocprof's results.csv, or `nsys export --type sqlite`"
            )
        raise NotATrace("a CSV with no kernel launches; audit the _kernel_trace.csv beside it")
    if (start.startswith(b"\n") and "\0" in text) or ".pftrace" in path.suffixes:
        raise NotATrace("a Perfetto trace loses the grid's axes; capture with `rocprofv3 --output-format rocpd` or csv")
    is_other_table = ".csv" in path.suffixes and "\0" not in text and "," in text and text.count("\n") > 1
    if is_other_table:
        raise NotATrace("a CSV without a profiler's header: no column is named Kernel_Name, KernelName or GrdX")
    raise InputError("not a trace from nsys, rocprof or the PyTorch profiler")


def _read(path: Path, captures: Sequence[Path]) -> Trace:
    kind = _kind(path)
    with files.unpacked(path) as plain:
        match kind:
            case "report":
                with tempfile.TemporaryDirectory(prefix="audit-") as folder:
                    return _read_database(nsys.export(plain, Path(folder, "export.sqlite")), path)
            case "sqlite":
                return _read_database(plain, path)
            case "rocprofv3 json":
                return rocprof_json.read(plain)
            case "rocprof v1 json":
                return rocprof_v1.read_json(plain, path)
            case "kineto":
                trace = kineto.read(kineto.Profile.load(plain))
                if trace.column("node").any() and (captures := captures or graph_capture.beside(path)):
                    graph_capture.join(trace, captures)
                return trace
        header = tables.find_header(files.head_text(plain))
        assert header
        return nsys_csv.read(plain, header) if nsys_csv.matches(header) else rocprof_csv.read(plain, header, path)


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


def find_traces(inputs: Iterable[Path]) -> list[Path]:
    """Files as given, and the traces under each directory. A damaged trace is listed, so that it gets reported."""
    found: dict[Path, Path] = {}
    for given in inputs:
        for path in _traces_under(given) if given.is_dir() else [given]:
            found.setdefault(path.resolve(), path)
    return list(found.values())


def _traces_under(folder: Path) -> list[Path]:
    runs: dict[Path, list[tuple[int, Path]]] = {}
    for path in sorted(folder.rglob("*")):
        plain = path.with_suffix("") if path.suffix in files.COMPRESSED_SUFFIXES else path
        skipped = any(part == graph_capture.FOLDER or part[0] == "." for part in path.relative_to(folder).parts)
        if plain.suffix not in _SUFFIXES or skipped or not path.is_file():
            continue
        try:
            _kind(path)
        except NotATrace:
            continue
        except (InputError, OSError):
            pass
        run = plain.with_name(
            re.sub(r"(?<=.)_(kernel_trace|counter_collection|results|cuda_gpu_trace)$", "", plain.stem)
        )
        runs.setdefault(run, []).append((2 * _SUFFIXES.index(plain.suffix) + ("counter" in plain.name), path))
    if not runs:
        raise InputError(f"{folder}: no traces in this directory")
    return [min(choices)[1] for choices in runs.values()]
