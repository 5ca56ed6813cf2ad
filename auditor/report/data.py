"""Results as JSON and CSV."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

from auditor.errors import printable

PIECE_BYTES = 8 << 20
_CELL_BYTES = 12  # about what a number takes


def to_json(result: Any) -> bytes:
    """Indented, and in ASCII, so that no control character in a name can drive a terminal."""
    encoded = msgspec.json.format(msgspec.json.encode(result, enc_hook=_plain_number), indent=1) + b"\n"
    if encoded.isascii() and b"\x7f" not in encoded:
        return encoded
    return re.sub(r"[^\x00-\x7e]+", lambda found: json.dumps(found[0])[1:-1], encoded.decode()).encode()


def _plain_number(value: np.generic) -> object:
    return value.item()


def json_rows(frame: pd.DataFrame) -> Iterator[bytes]:
    yield b"["
    for rows in _slices(frame):
        if rows.start:
            yield b","
        yield frame.iloc[rows].to_json(orient="records")[1:-1].encode()
    yield b"]\n"


def csv_rows(frame: pd.DataFrame) -> Iterator[bytes]:
    from pyarrow import csv

    texts = {name: frame[name].astype("category") for name in frame.select_dtypes(exclude=["number", "bool"])}
    frame = frame.assign(**{name: column.map(_inert, na_action="ignore") for name, column in texts.items()})
    yield ",".join(frame.columns).encode() + b"\n"
    table = pa.Table.from_pandas(frame, preserve_index=False)
    for rows in _slices(frame):
        out = pa.BufferOutputStream()
        csv.write_csv(table[rows], out, csv.WriteOptions(include_header=False))
        yield out.getvalue().to_pybytes()


def _slices(frame: pd.DataFrame) -> Iterator[slice]:
    """Runs of rows whose text fits in a piece, though a kernel's name can have thousands of characters."""
    row_bytes = _CELL_BYTES * len(frame.columns) + 1
    for name in frame.select_dtypes("category"):
        row_bytes += max((len(str(each)) for each in frame[name].cat.categories), default=0)
    size = max(PIECE_BYTES // row_bytes, 1)
    return (slice(start, start + size) for start in range(0, len(frame), size))


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return re.sub(r"^(?=\s*[=+@-])", "'", printable(cell)) if isinstance(cell, str) else cell
