"""Results as JSON and CSV."""

import io
import json
import re
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa

from auditor.errors import printable


def to_json(result: dict[str, Any]) -> str:
    """`json` escapes every control character, and msgspec indents far faster."""
    return msgspec.json.format(json.dumps(result), indent=1) + "\n"


def to_csv(frame: pd.DataFrame) -> str:
    from pyarrow import csv

    texts = {name: frame[name].astype("category") for name in frame.select_dtypes(exclude=["number", "bool"])}
    inert = {name: column.map(_inert, na_action="ignore") for name, column in texts.items()}
    out = io.BytesIO()
    out.write(",".join(frame.columns).encode() + b"\n")
    table = pa.Table.from_pandas(frame.assign(**inert), preserve_index=False)
    csv.write_csv(table, out, csv.WriteOptions(include_header=False, batch_size=1 << 16))
    return str(out.getbuffer(), "utf-8")


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return re.sub(r"^(?=\s*[=+@-])", "'", printable(cell)) if isinstance(cell, str) else cell
