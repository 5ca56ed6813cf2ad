"""What policies say of a run."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from auditor.model.group import Group
from auditor.policy.findings import Finding
from auditor.policy.peers import Peers
from auditor.policy.rules import Rule
from auditor.policy.tables import Untuned

HOLDS, VIOLATED, UNDECIDED, WAIVED = "holds", "violated", "undecided", "waived"
VERDICTS = (HOLDS, VIOLATED, UNDECIDED, WAIVED)
UNCONCERNED = -1  # the launch is out of the rule's scope, or its `when` is false


@dataclass(eq=False)
class Tally:
    """One rule's verdicts, on the launches that it concerned."""

    rule: Rule
    peers: Peers
    codes: np.ndarray  # for each group, an index into VERDICTS, or UNCONCERNED
    lacking_rows: dict[str, np.ndarray]  # for each name that left the rule undecided, the groups that lack it

    @property
    def policy(self) -> str:
        return self.rule.file.name

    def rows(self, verdict: str) -> np.ndarray:
        return np.flatnonzero(self.codes == VERDICTS.index(verdict))

    def having(self, verdict: str) -> list[Group]:
        return self.peers.at(self.rows(verdict))

    def launches(self, verdict: str) -> int:
        return int(self.peers.launches[self.rows(verdict)].sum())

    def time_ns(self, verdict: str) -> int:
        return int(self.peers.time_ns[self.rows(verdict)].sum())

    @property
    def lacks(self) -> dict[str, list[Group]]:
        """The names, such as `m`, that left the rule undecided, each with its launches. The costliest comes first."""
        by_time = sorted(self.lacking_rows.items(), key=lambda item: -self.peers.time_ns[item[1]].sum())
        return {name: self.peers.at(rows) for name, rows in by_time}


@dataclass
class Judgement:
    findings: list[Finding] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)  # of the rules that had a launch in scope
    idle: dict[str, str] = field(
        default_factory=dict
    )  # the policies whose error-level rules concerned nothing, and why
    untuned: list[Untuned] = field(default_factory=list)
    table_problems: list[str] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why the audit cannot pass, such as a malformed table
    notes: list[str] = field(default_factory=list)

    def having(self, *verdicts: str, severity: str | None = None) -> set[Group]:
        """The groups that got one of these verdicts from some rule."""
        tallies = [tally for tally in self.tallies if severity in (None, tally.rule.severity)]
        return _union(tallies, verdicts)

    @cached_property
    def concerned(self) -> set[Group]:
        return self.having(*VERDICTS)

    @cached_property
    def judged(self) -> set[Group]:
        return self.having(HOLDS, VIOLATED, WAIVED)

    @cached_property
    def explained(self) -> set[Group]:
        """Flagged or waived, and so no suspects."""
        return self.having(VIOLATED, WAIVED)


def _union(tallies: list[Tally], verdicts: Iterable[str]) -> set[Group]:
    if not tallies:
        return set()
    codes, found = [VERDICTS.index(verdict) for verdict in verdicts], np.zeros(len(tallies[0].codes), bool)
    for tally in tallies:
        for code in codes:
            found |= tally.codes == code
    return set(tallies[0].peers.at(np.flatnonzero(found)))
