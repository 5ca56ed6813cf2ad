"""How much of an audit a report shows."""

from dataclasses import dataclass

from auditor.report.blocks import MAX_ROWS


@dataclass(frozen=True)
class Detail:
    items: int  # in a list
    rows: int  # in a table
    findings: int  # of findings, and of suspects
    explains: bool  # gives reasons, evidence and whole commands, and may be wider than a terminal


SCREEN = Detail(items=4, rows=6, findings=2, explains=False)
PULL_REQUEST = Detail(items=10, rows=20, findings=8, explains=True)  # GitHub takes 65,536 characters
EVERYTHING = Detail(items=MAX_ROWS, rows=MAX_ROWS, findings=MAX_ROWS, explains=True)
