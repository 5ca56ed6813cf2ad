"""A DataFrame, of launches or of rules, as a table to read. CSV and JSON hold every row and column."""

from collections.abc import Iterator

import pandas as pd

from auditor.report.blocks import MAX_ROWS, Block, Table
from auditor.results.frames import LAUNCH_COLUMNS

_OPTIONAL = LAUNCH_COLUMNS[LAUNCH_COLUMNS.index("kernel") :]  # shown only where some launch has them


def blocks(frame: pd.DataFrame) -> Iterator[Block]:
    constant = [name for name in ("file", "process", "device", "stream") if name in frame and frame[name].nunique() < 2]
    shown = frame.head(MAX_ROWS).drop(columns=[*constant, "kernel"], errors="ignore")  # a name can fill a screen
    shown = shown.drop(columns=[name for name in _OPTIONAL if name in shown and shown[name].isna().all()]).round(2)
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in shown.dtypes)
    more = f"The first {MAX_ROWS:,} of {len(frame):,} rows; --format csv lists all." if len(frame) > MAX_ROWS else ""
    yield Table(list(shown.columns), shown.astype("string").fillna("").to_numpy().tolist(), alignment, more)
