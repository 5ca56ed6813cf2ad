"""A violated rule or a suspect, with the launches behind it."""

from dataclasses import dataclass, field
from typing import TypeVar

from auditor.model.group import Group
from auditor.model.path import Path


@dataclass(slots=True)
class Flagged:
    group: Group
    instead: Path | None = None
    recoverable_ns: int | None = None


@dataclass
class Finding:
    rule: str
    severity: str  # error, warning or info; suspect where no rule was written
    flagged: list[Flagged] = field(default_factory=list)
    considered: int = 0  # launches for which `when` is true
    when: str = "true"
    expect: str = "true"
    policy: str = ""
    reason: str = ""
    evidence: tuple[str, ...] = ()
    advice: str = ""

    @property
    def launches(self) -> int:
        return sum(each.group.launches for each in self.flagged)

    @property
    def time_ns(self) -> int:
        return sum(each.group.time_ns for each in self.flagged)

    @property
    def helper_ns(self) -> int:
        return sum(each.group.helper_ns for each in self.flagged)

    @property
    def estimated_launches(self) -> int:
        return sum(each.group.launches for each in self.flagged if each.recoverable_ns is not None)

    @property
    def recoverable_ns(self) -> int | None:
        return sum(each.recoverable_ns or 0 for each in self.flagged) if self.estimated_launches else None


F = TypeVar("F", bound=Finding)


def ranked(findings: list[F]) -> list[F]:
    """By recoverable time. One without an estimate ranks as if a quarter of its time could be saved."""
    return sorted(findings, key=lambda f: (-(f.time_ns / 4 if f.recoverable_ns is None else f.recoverable_ns), f.rule))
