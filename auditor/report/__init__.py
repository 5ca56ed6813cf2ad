"""A result becomes terminal text, Markdown, JSON, CSV or HTML."""

from typing import TypeAlias

import pandas as pd

from auditor.errors import InputError
from auditor.postmortem.diff import Diff
from auditor.replay.evidence import Evidence
from auditor.report import audit, data, diff, evidence, listing, text
from auditor.report.blocks import Block, Heading
from auditor.result import Audit

Result: TypeAlias = Audit | Diff | Evidence | pd.DataFrame


def render(result: Result, format: str = "table", full: bool = False) -> str:
    """`full` lifts the terminal table's limit of one screen; the other formats have none."""
    match format:
        case "table":
            return text.terminal(_blocks(result, full))
        case "md":
            return text.markdown(_blocks(result, True))
        case "json" if isinstance(result, pd.DataFrame):
            return result.to_json(orient="records") + "\n"
        case "json":
            return data.to_json(result.to_dict())
        case "csv":
            return data.to_csv(_frame(result))
        case "html" if not isinstance(result, pd.DataFrame):
            return _page(result)
    raise InputError(f"--format: {format!r} is not a format of this result; use table, md, json or csv")


def _blocks(result: Result, full: bool) -> list[Block]:
    match result:
        case Audit():
            return [*audit.blocks(result, full), *(evidence.blocks(result.evidence) if result.evidence else ())]
        case Diff():
            return list(diff.blocks(result, full))
        case Evidence():
            return list(evidence.blocks(result))
    return list(listing.blocks(result))


def _frame(result: Result) -> pd.DataFrame:
    match result:
        case Audit():
            return result.evidence.to_frame() if result.evidence else result.groups
        case Diff():
            return result.causes
        case Evidence():
            return result.to_frame()
    return result


def _page(result: Audit | Diff | Evidence) -> str:
    from auditor.report import charts, page

    match result:
        case Audit():
            title, figures = f"GEMM audit. {audit.verdict(result)}", list(charts.audit_charts(result))
            figures += charts.replay_charts(result.evidence) if result.evidence else ()
            sections_above = 2 if result.violated else 1  # coverage, and the first finding
        case Diff():
            title, figures, sections_above = "GEMM post-mortem", list(charts.diff_charts(result)), 0
        case Evidence():
            title, figures, sections_above = "GEMM replay", list(charts.replay_charts(result)), 0
    blocks = _blocks(result, True)
    headings = [index for index, block in enumerate(blocks) if isinstance(block, Heading)]
    at = next(iter(headings[sections_above:]), len(blocks))
    return page.page(title, [*blocks[:at], *figures, *blocks[at:]])
