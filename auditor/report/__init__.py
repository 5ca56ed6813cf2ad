"""A result becomes terminal text, Markdown, JSON, CSV or HTML."""

from typing import Any

import pandas as pd

from auditor.errors import InputError
from auditor.report import audit, data, diff, evidence, listing, text
from auditor.report.view import View

_VIEWS: dict[Any, View] = {**audit.VIEWS, **diff.VIEWS, **evidence.VIEWS}


def render(result: Any, format: str = "table", full: bool = False) -> str:
    """`full` lifts the terminal table's limit of one screen; the other formats have none."""
    view = _VIEWS.get(type(result))
    match format:
        case "table":
            return text.terminal(view.blocks(result, full) if view else listing.blocks(result))
        case "md":
            return text.markdown(view.blocks(result, True) if view else listing.blocks(result))
        case "json" if isinstance(result, pd.DataFrame):
            return result.to_json(orient="records") + "\n"
        case "json":
            return data.to_json(result.to_dict())
        case "csv":
            return data.to_csv(view.frame(result) if view else result)
        case "html" if view:
            from auditor.report.page import page

            return page(*view.page(result))
    raise InputError(f"--format: {format!r} is not a format of this result; use table, md, json or csv")
