"""A result becomes terminal text, Markdown, JSON, CSV or HTML."""

import importlib
from collections.abc import Iterator
from typing import Any

import pandas as pd

from auditor.errors import InputError, printable
from auditor.report import data, listing, page, text
from auditor.report.blocks import Heading, Paragraph
from auditor.report.view import View

# For each kind of result, the module that has its View. Only that one is loaded, which keeps an audit's start quick.
_VIEW_MODULES = {"Audit": "audit", "Diff": "diff", "Evidence": "evidence", "Race": "race"}


def render(result: Any, format: str = "table", full: bool = False) -> str:
    """`full` lifts the limits of one screen for a table, and of a pull request for Markdown."""
    return b"".join(pieces(result, format, full)).decode()


def pieces(result: Any, format: str = "table", full: bool = False) -> Iterator[bytes]:
    """The same as UTF-8, piece by piece, so that millions of rows never lie in memory as text."""
    view = None if isinstance(result, pd.DataFrame) else _view(result)
    match format:
        case "table":
            return _whole(text.terminal(view.blocks(result, full) if view else listing.blocks(result)))
        case "md" if view and view.markdown:
            return _whole(text.markdown(view.markdown(result, full)))
        case "md":
            return _whole(text.markdown(view.blocks(result, True) if view else listing.blocks(result)))
        case "json":
            return iter([data.to_json(view.record(result))]) if view else data.json_rows(result)
        case "csv":
            return data.csv_rows(view.frame(result) if view else result)
        case "html" if view:
            return _whole(page.page(*view.page(result)))
    raise InputError(f"--format: {format!r} is not a format of this result; use table, md, json or csv")


def summary(result: Any) -> str:
    """A result's repr: the first sentence of its report."""
    blocks = _view(result).blocks(result, False)
    first = next((block.text for block in blocks if isinstance(block, Heading | Paragraph)), "empty")
    return f"<{type(result).__name__}: {printable(first)}>"


def notebook_html(result: Any) -> str:
    return page.fragment(_view(result).blocks(result, False))


def _view(result: Any) -> View:
    return importlib.import_module(f"{__name__}.{_VIEW_MODULES[type(result).__name__]}").VIEWS[type(result)]


def _whole(report: str) -> Iterator[bytes]:
    return iter([report.encode()])
