"""A DataFrame, of launches or of rules, as a table to read. CSV and JSON hold every row and column."""

from collections.abc import Iterator

import pandas as pd

from auditor.report.blocks import MAX_ROWS, Block, Table


def blocks(frame: pd.DataFrame) -> Iterator[Block]:
    constant = [name for name in ("file", "process", "device", "stream") if name in frame and frame[name].nunique() < 2]
    shown = frame.head(MAX_ROWS).drop(columns=constant)
    alignment = "".join("r" if pd.api.types.is_numeric_dtype(dtype) else "l" for dtype in shown.dtypes)
    more = f"The first {MAX_ROWS:,} of {len(frame):,} rows; --format csv lists all." * (len(frame) > MAX_ROWS)
    yield Table(list(shown.columns), shown.astype("string").fillna("").to_numpy().tolist(), alignment, more)
