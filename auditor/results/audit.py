"""The outcome of an audit, as objects, DataFrames and JSON."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from auditor.model.group import Group, Rank, bounds_fields, likely_widths
from auditor.model.path import UNRECOGNISED, Path
from auditor.notebook import Displayed
from auditor.policy.findings import Finding
from auditor.policy.judge import HOLDS, UNDECIDED, VIOLATED, WAIVED, Judgement
from auditor.replay.evidence import Evidence
from auditor.results.saved import SavedAudit
from auditor.shapes.reduced import RankRun, Run
from auditor.suspects import Suspect
from auditor.suspects.contrasts import disagreements

SCHEMA = 1
BOUNDS_COLUMNS = [f"{axis}_{end}" for axis in "mnk" for end in ("min", "max")]
LABEL_COLUMNS = ["family", "path", "dtype", *BOUNDS_COLUMNS, "shape_source", "file", "process", "device"]
LAUNCH_COLUMNS = ["start_ns", "duration_ns", "helper_ns", *LABEL_COLUMNS, "stream"]
GROUP_COLUMNS = [*LABEL_COLUMNS, "batch", "launches", "time_ns", "helper_ns", "violates"]
FINDING_COLUMNS = ["rule", "severity", "launches", "time_ns", "recoverable_ns", "policy", "reason", "advice"]


@dataclass(frozen=True)
class Coverage:
    """The `gemm_`, `known_` and `judged_` times include helper kernels."""

    kernel_launches: int
    kernel_ns: int
    gemm_launches: int
    gemm_ns: int
    known_path_ns: int
    known_m_ns: int
    known_shape_ns: int
    judged_launches: int
    judged_ns: int
    hidden_graph_replays: int
    hidden_graph_ns: int


@dataclass(repr=False)
class Audit(Displayed):
    runs: list[Run]
    policies: list[str]
    judgement: Judgement
    suspicions: list[Suspect] = field(default_factory=list)
    small_suspects: int = 0
    failures: list[str] = field(default_factory=list)  # files that could not be read
    remarks: list[str] = field(default_factory=list)
    has_weights: bool = False
    command: str = ""  # that gives this audit
    evidence: Evidence | None = None

    @property
    def ranks(self) -> list[RankRun]:
        return [rank for run in self.runs for rank in run.ranks]

    @cached_property
    def all_groups(self) -> list[Group]:
        return [group for rank in self.ranks for group in rank.groups]

    @cached_property
    def violated(self) -> dict[Group, tuple[str, ...]]:
        rules: dict[Group, tuple[str, ...]] = {}
        for finding in self.judgement.findings:
            rules |= {each.group: (*rules.get(each.group, ()), finding.rule) for each in finding.flagged}
        return rules

    @cached_property
    def disagreements(self) -> dict[Rank, tuple[set[Path], set[Path]]]:
        return disagreements(self.all_groups)

    def flagged_launches(self, rank: RankRun) -> int:
        return sum(group.launches for group in rank.groups if group in self.violated)

    def replay_command(self, suspect: Suspect) -> str:
        return f"{self.command} --replay --only {suspect.rule}"

    @cached_property
    def coverage(self) -> Coverage:
        groups, judged = self.all_groups, self.judgement.judged

        def time_ns(members: Any) -> int:
            return sum(group.total_ns for group in members)

        return Coverage(
            sum(rank.kernel_launches for rank in self.ranks),
            sum(rank.kernel_ns for rank in self.ranks),
            sum(group.launches for group in groups),
            time_ns(groups),
            time_ns(group for group in groups if group.path.family != UNRECOGNISED),
            time_ns(group for group in groups if group.shape.hull.m.value),
            time_ns(group for group in groups if group.shape.exact),
            sum(group.launches for group in judged),
            time_ns(judged),
            sum(rank.hidden_replays for rank in self.ranks),
            sum(rank.hidden_ns for rank in self.ranks),
        )

    @property
    def notes(self) -> list[str]:
        several = len(self.runs) > 1
        files = defaultdict(list)
        for run in self.runs:
            for note in run.notes:
                files[note].append(run.file)
        own = [
            f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: " * several + n
            for n, names in files.items()
        ]
        seen = self.coverage
        hidden = [
            f"{seen.hidden_graph_replays:,} graph replays hide their kernels ({seen.hidden_graph_ns:,} ns). "
            "Capture with --cuda-graph-trace=node to see them."
        ] * bool(seen.hidden_graph_replays)
        empty = [
            f"{run.file} has no kernels. If workers are child processes, capture with `audit record`."
            for run in self.runs
            if not run.ranks
        ]
        return [*self.failures, *hidden, *empty, *self.remarks, *own, *self.judgement.notes]

    @property
    def doubts(self) -> list[str]:
        """Why a trace without violations still does not pass."""
        tallies = self.judgement.tallies
        reasons = {
            "a trace is unreadable or cut short": self.failures,
            "a trace has no kernels": any(not run.ranks for run in self.runs),
            "nothing was judged": not self.coverage.judged_launches,
            "graphs hide kernels": self.coverage.hidden_graph_replays,
            "an error-level rule is undecided": any(
                t.rule.severity == "error" and t.groups[UNDECIDED] for t in tallies
            ),
            "some kernels have no valid duration": any(run.partial for run in self.runs),
        }
        return [reason for reason, holds in reasons.items() if holds]

    @property
    def exit_status(self) -> int:
        if any(finding.severity == "error" for finding in self.judgement.findings):
            return 1
        return 2 if self.failures else 3 if self.doubts else 0

    @property
    def groups(self) -> pd.DataFrame:
        """One row for each rank, path and shape."""
        return _frame(self._group_records(), GROUP_COLUMNS)

    @property
    def findings(self) -> pd.DataFrame:
        return _frame([self._finding_record(each) for each in self.judgement.findings], FINDING_COLUMNS)

    @property
    def suspects(self) -> pd.DataFrame:
        return _frame([self._finding_record(each) for each in self.suspicions], FINDING_COLUMNS)

    def launch_frame(self) -> pd.DataFrame:
        """One row a launch, with the text columns as categories. The runs must have kept their launches."""
        frames, first = [], 0
        for rank in self.ranks:
            assert rank.launches is not None
            frames.append(rank.launches.assign(group=rank.launches["group"] + first))
            first += len(rank.groups)
        labels = _frame([_labels(group) for group in self.all_groups], LABEL_COLUMNS)
        labels = labels.astype(dict.fromkeys(("family", "path", "dtype", "shape_source", "file"), "category"))
        if not frames:
            return _frame([], LAUNCH_COLUMNS)
        rows = pd.concat(frames, ignore_index=True)
        return pd.concat([rows, labels.take(np.asarray(rows["group"])).reset_index(drop=True)], axis=1)[LAUNCH_COLUMNS]

    def _group_records(self) -> list[dict[str, Any]]:
        merged: dict[tuple, dict[str, Any]] = {}
        for group in self.all_groups:
            labels = _labels(group) | {"batch": group.batch, "violates": " ".join(self.violated.get(group, ()))}
            record = merged.setdefault(tuple(labels.values()), labels | {"launches": 0, "time_ns": 0, "helper_ns": 0})
            for total in ("launches", "time_ns", "helper_ns"):
                record[total] += getattr(group, total)
        return sorted(merged.values(), key=lambda record: -record["time_ns"])

    @cached_property
    def likely_widths(self) -> dict[tuple, int]:
        return likely_widths(self.all_groups)

    def as_saved(self) -> SavedAudit:
        """What `read_audit` would give for this audit's JSON, without the detour."""
        flagged = (each.group for finding in (*self.judgement.findings, *self.suspicions) for each in finding.flagged)
        return SavedAudit(
            self.all_groups,
            self.judgement.findings,
            self.suspicions,
            {each.rank: each.framework for each in self.ranks},
            {group: n for group in flagged if (n := self.likely_widths.get(group.weight))},
            {group for group in self.all_groups if len(group.shape.boxes) > 1},
        )

    def _finding_record(self, finding: Finding) -> dict[str, Any]:
        shapes = [
            bounds_fields(each.group.shape)
            | {"n_likely": self.likely_widths.get(each.group.weight), "batch": each.group.batch}
            | {"boxes": len(each.group.shape.boxes)}
            | {total: getattr(each.group, total) for total in ("launches", "time_ns", "helper_ns")}
            | {"recoverable_ns": each.recoverable_ns, "gpu": each.group.rank.gpu.name, "arch": each.group.rank.gpu.arch}
            | {"path": each.group.path.known(), "instead": each.instead.known() if each.instead else None}
            for each in finding.flagged
        ]
        record = {name: getattr(finding, name) for name in (*FINDING_COLUMNS, "helper_ns", "estimated_launches")}
        record |= {"considered_launches": finding.considered, "when": finding.when, "expect": finding.expect}
        if isinstance(finding, Suspect):
            record |= {"replay_paths": list(finding.replay), "replay_command": self.replay_command(finding)}
            record |= {"rule_yaml": finding.as_rule}
        return record | {"evidence": list(finding.evidence), "shapes": shapes}

    def to_dict(self) -> dict[str, Any]:
        """What `--format json` prints, and `audit replay` reads."""
        verdicts = (HOLDS, VIOLATED, UNDECIDED, WAIVED)
        return {
            "schema": SCHEMA,
            "exit_status": self.exit_status,
            "coverage": asdict(self.coverage),
            "ranks": [
                {"file": each.rank.file, "process": each.rank.process, "device": each.rank.device}
                | {"gpu": each.rank.gpu.name, "arch": each.rank.gpu.arch}
                | {"kernel_launches": each.kernel_launches, "kernel_ns": each.kernel_ns}
                | {"flagged_launches": self.flagged_launches(each)}
                | {"disagrees": each.rank in self.disagreements}
                for each in self.ranks
            ],
            "policies": self.policies,
            "verdicts": [
                {"policy": tally.policy, "rule": tally.rule.id}
                | {verdict: tally.launches(verdict) for verdict in verdicts}
                for tally in self.judgement.tallies
            ],
            "findings": [self._finding_record(finding) for finding in self.judgement.findings],
            "suspects": [self._finding_record(suspect) for suspect in self.suspicions],
            "untuned": [
                {"n": each.n, "k": each.k, "cause": each.cause, "time_ns": each.time_ns}
                for each in self.judgement.untuned
            ],
            "table_problems": self.judgement.table_problems,
            "groups": self._group_records(),
            "failures": self.failures,
            "doubts": self.doubts,
            "notes": self.notes,
        } | ({"replay": self.evidence.to_dict()} if self.evidence else {})


def _labels(group: Group) -> dict[str, Any]:
    path, rank = group.path, group.rank
    where = {"shape_source": group.shape.source, "file": rank.file, "process": rank.process, "device": rank.device}
    return {"family": path.family, "path": path.label, "dtype": path.dtype} | bounds_fields(group.shape) | where


def _frame(records: list[dict[str, Any]], columns: list[str]) -> pd.DataFrame:
    nullable = {name: "Int64" for name in (*BOUNDS_COLUMNS, "batch", "recoverable_ns") if name in columns}
    return pd.DataFrame(records, columns=columns).astype(nullable)
