"""The audit's report: the verdict and headroom, findings, coverage, GEMMs with their rates, and what was checked."""

import copy
from collections.abc import Iterable, Iterator

import pandas as pd

from auditor.report import findings, tables, verdict
from auditor.report.blocks import Block, reworded
from auditor.report.detail import EVERYTHING, PULL_REQUEST, SCREEN, Detail
from auditor.report.exploring import explorer
from auditor.report.view import View
from auditor.results.audit import Audit


def _blocks(audit: Audit, detail: Detail) -> Iterator[Block]:
    yield from _opening(audit, detail)
    yield from verdict.coverage(audit, detail)
    by_site = tables.has_sites(audit)
    if by_site:
        yield from tables.sites(audit, detail)
    if detail.explains or not by_site:
        yield from tables.shapes(audit, detail)
    yield from _closing(audit, detail)
    yield from verdict.missing(audit, detail)
    yield verdict.last_line(audit)


def _opening(audit: Audit, detail: Detail) -> Iterator[Block]:
    yield verdict.lead(audit)
    yield from findings.findings(audit, detail)
    yield from findings.suspects(audit, detail)
    yield from findings.open_rules(audit, detail)
    yield from findings.tuning_tables(audit, detail)


def _closing(audit: Audit, detail: Detail) -> Iterator[Block]:
    yield from tables.ranks(audit, detail)
    if audit.evidence:
        from auditor.report import evidence

        yield from evidence.blocks(audit.evidence)
    yield from findings.next_step(audit, detail)


def _terminal(audit: Audit, full: bool) -> Iterable[Block]:
    return _blocks(audit, EVERYTHING if full else SCREEN)


def _for_others(audit: Audit) -> Audit:
    """The same audit, whose commands name no directory."""
    shared = copy.copy(audit)
    shared.request = audit.request.shared()
    return shared


def _markdown(audit: Audit, full: bool) -> Iterable[Block]:
    blocks = _blocks(_for_others(audit), EVERYTHING if full else PULL_REQUEST)
    return [reworded(block, audit.request.without_directories) for block in blocks]


def _page(audit: Audit) -> tuple[str, list[Block]]:
    shared = _for_others(audit)
    blocks = [*_opening(shared, EVERYTHING), *verdict.missing(shared, EVERYTHING)]
    blocks += verdict.coverage(shared, EVERYTHING)
    if audit.all_groups:
        blocks.append(explorer(audit, verdict.subject(audit)))
    if audit.evidence:
        from auditor.report.replay_charts import replay_charts

        blocks += replay_charts(audit.evidence)
    blocks += [*_closing(shared, EVERYTHING), verdict.last_line(audit)]
    return f"GEMM audit of {verdict.subject(audit)}", [reworded(b, audit.request.without_directories) for b in blocks]


def _frame(audit: Audit) -> pd.DataFrame:
    return audit.evidence.to_frame() if audit.evidence else audit.groups


VIEWS = {Audit: View(_terminal, _frame, _page, record=Audit.to_record, markdown=_markdown)}
