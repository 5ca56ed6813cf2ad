"""The outcome of an audit, as objects, DataFrames and JSON."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
import pandas as pd

from auditor.model.group import Group, Rank, likely_widths
from auditor.notebook import Displayed
from auditor.policy.findings import Finding
from auditor.policy.judgement import Judgement
from auditor.results import coverage, doubts, frames, totals
from auditor.results.request import Request
from auditor.results.saved import SavedAudit
from auditor.results.schema import AuditRecord, Coverage, KernelTotal
from auditor.results.writing import Writer
from auditor.shapes.reduced import RankRun, Run
from auditor.suspects import Survey, Suspect
from auditor.suspects.contrasts import Disagreement, disagreements

if TYPE_CHECKING:
    from auditor.replay.evidence import Evidence

PASSED, VIOLATED, BAD_INPUT, INCONCLUSIVE = 0, 1, 2, 3


@dataclass(repr=False)
class Audit(Displayed):
    request: Request
    runs: list[Run]
    policies: list[str]  # those applied
    judgement: Judgement
    survey: Survey
    failures: list[str] = field(default_factory=list)  # files that could not be read
    remarks: list[str] = field(default_factory=list)
    has_own_errors: bool = False  # the user gave error-level rules, which then say what a pass means
    idle_policies: list[str] = field(default_factory=list)  # why a policy that the user asked for concerned no launch
    evidence: "Evidence | None" = None

    @property
    def ranks(self) -> list[RankRun]:
        return [rank for run in self.runs for rank in run.ranks]

    @cached_property
    def all_groups(self) -> list[Group]:
        return [group for rank in self.ranks for group in rank.groups]

    @property
    def suspicions(self) -> list[Suspect]:
        return self.survey.suspects

    @cached_property
    def violated(self) -> dict[Group, tuple[str, ...]]:
        rules: dict[Group, tuple[str, ...]] = {}
        for finding in self.judgement.findings:
            rules |= {each.group: (*rules.get(each.group, ()), finding.rule) for each in finding.flagged}
        return rules

    @cached_property
    def suspected(self) -> dict[Group, str]:
        return {each.group: suspect.rule for suspect in reversed(self.suspicions) for each in suspect.flagged}

    @cached_property
    def disagreements(self) -> dict[Rank, Disagreement]:
        return disagreements(self.all_groups)

    @cached_property
    def by_site(self) -> list[totals.SiteLaunches]:
        return totals.by_site(self.all_groups)

    @cached_property
    def likely_widths(self) -> dict[tuple, int]:
        return likely_widths(self.all_groups)

    @cached_property
    def unknown_kernels(self) -> list[KernelTotal]:
        return coverage.unknown_kernels(self.ranks)

    @cached_property
    def coverage(self) -> Coverage:
        return coverage.measure(self.ranks, self.judgement.judged, self.unknown_kernels)

    def flagged_launches(self, rank: RankRun) -> int:
        return sum(group.launches for group in rank.groups if group in self.violated)

    @property
    def command(self) -> str:
        """That gives this audit."""
        return self.request.command()

    def replay_command(self, finding: Finding) -> str:
        return self.request.replay_command(finding.rule)

    @property
    def missing(self) -> list[doubts.Doubt]:
        """What keeps the audit from passing, were no rule violated."""
        found = [
            *doubts.about_input(self.runs, self.failures),
            *doubts.about_rules(self.judgement, self.idle_policies, self.request.has_weights),
        ]
        if not self.has_own_errors:
            found += doubts.about_coverage(self.coverage, self.all_groups, self.request.has_weights)
        return found

    @property
    def doubts(self) -> list[str]:
        return [doubt.missing for doubt in self.missing]

    @property
    def asides(self) -> list[str]:
        """The notes that do not bear on the verdict."""
        return [*self.remarks, *doubts.notes_of(self.runs), *self.judgement.notes]

    @property
    def notes(self) -> list[str]:
        return [*doubts.details(self.missing), *self.asides]

    @property
    def exit_status(self) -> int:
        if any(finding.severity == "error" for finding in self.judgement.findings):
            return VIOLATED
        if self.failures:
            return BAD_INPUT
        return INCONCLUSIVE if self.missing else PASSED

    @property
    def groups(self) -> pd.DataFrame:
        """One row for each rank, path, shape, site and kind of step."""
        return frames.from_attributes(Writer(self).groups(), frames.GROUP_COLUMNS)

    @property
    def sites(self) -> pd.DataFrame:
        """One row for each site and phase, over all ranks."""
        return frames.from_attributes(Writer(self).sites(), frames.SITE_COLUMNS)

    @property
    def phases(self) -> pd.DataFrame:
        return frames.from_attributes(Writer(self).phases(), frames.SITE_COLUMNS).drop(columns="site")

    @property
    def steps(self) -> pd.DataFrame:
        return frames.steps(self.ranks, self.survey)

    @property
    def findings(self) -> pd.DataFrame:
        return frames.findings(self.judgement.findings, self.survey)

    @property
    def suspects(self) -> pd.DataFrame:
        return frames.findings(self.suspicions, self.survey)

    def to_record(self) -> AuditRecord:
        return Writer(self).record()

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints, and `audit replay` and `audit race` read."""
        return msgspec.to_builtins(self.to_record())

    def as_saved(self) -> SavedAudit:
        """What `read_audit` would give for this audit's JSON, without the detour."""
        flagged = (each.group for finding in (*self.judgement.findings, *self.suspicions) for each in finding.flagged)
        return SavedAudit(
            groups=self.all_groups,
            findings=self.judgement.findings,
            suspects=self.suspicions,
            frameworks={each.rank: each.framework for each in self.ranks},
            likely_n={group: n for group in flagged if (n := self.likely_widths.get(group.weight))},
            unions={group for group in self.all_groups if len(group.shape.boxes) > 1},
        )
