"""How one kind of result is shown."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from auditor.report.blocks import Block


@dataclass(frozen=True)
class View:
    blocks: Callable[[Any, bool], Iterable[Block]]  # of the result, in full or cut to a screen
    frame: Callable[[Any], pd.DataFrame]  # for CSV
    page: Callable[[Any], tuple[str, Iterable[Block]]]  # the HTML page's title and blocks; only this loads Plotly
    record: Callable[[Any], Any] = lambda result: result.to_dict()  # for JSON: plain values or msgspec records
    markdown: Callable[[Any, bool], Iterable[Block]] | None = None  # where that is not simply `blocks` in full
