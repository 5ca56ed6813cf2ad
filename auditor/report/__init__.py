"""A result becomes terminal text, Markdown, JSON, CSV or HTML."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from auditor.errors import InputError, printable
from auditor.report import audit, data, diff, evidence, listing, page, race, text
from auditor.report.blocks import Heading, Paragraph
from auditor.report.view import View

_VIEWS: dict[Any, View] = {**audit.VIEWS, **diff.VIEWS, **evidence.VIEWS, **race.VIEWS}


def render(result: Any, format: str = "table", full: bool = False) -> str:
    """`full` lifts the limits of one screen for a table, and of a pull request for Markdown."""
    return b"".join(pieces(result, format, full)).decode()


def pieces(result: Any, format: str = "table", full: bool = False) -> Iterator[bytes]:
    """The same as UTF-8, piece by piece, so that millions of rows never lie in memory as text."""
    view = _VIEWS.get(type(result))
    match format:
        case "table":
            return _whole(text.terminal(view.blocks(result, full) if view else listing.blocks(result)))
        case "md" if view and view.markdown:
            return _whole(text.markdown(view.markdown(result, full)))
        case "md":
            return _whole(text.markdown(view.blocks(result, True) if view else listing.blocks(result)))
        case "json" if isinstance(result, pd.DataFrame):
            return data.json_rows(result)
        case "json":
            return iter([data.to_json(view.record(result) if view else result.to_dict())])
        case "csv":
            return data.csv_rows(view.frame(result) if view else result)
        case "html" if view:
            return _whole(page.page(*view.page(result)))
    raise InputError(f"--format: {format!r} is not a format of this result; use table, md, json or csv")


def summary(result: Any) -> str:
    """A result's repr: the first sentence of its report."""
    blocks = _VIEWS[type(result)].blocks(result, False)
    first = next((block.text for block in blocks if isinstance(block, Heading | Paragraph)), "empty")
    return f"<{type(result).__name__}: {printable(first)}>"


def notebook_html(result: Any) -> str:
    return page.fragment(_VIEWS[type(result)].blocks(result, False))


def _whole(report: str) -> Iterator[bytes]:
    return iter([report.encode()])
