"""Checks launches against a library's own tuning tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any

from auditor.errors import InputError
from auditor.model.bounds import Bounds
from auditor.model.group import Group
from auditor.policy.intervals import Truth, unanimous
from auditor.policy.tables import aiter_json, vllm_json
from auditor.policy.tables.aiter_csv import TunedCsv
from auditor.policy.tables.entry import Entry, Table


@dataclass(frozen=True)
class Lookup:
    in_table: Truth = None
    matches_table: Truth = None
    past_last_bucket: Truth = None
    gap: str = ""  # why the launch ran untuned, where that is certain
    expected: dict[str, Any] = field(default_factory=dict)  # where the table leaves one choice


@dataclass
class Untuned:
    cause: str
    n: int
    k: int
    groups: list[Group]

    @property
    def time_ns(self) -> int:
        return sum(group.total_ns for group in self.groups)


def table_files(places: Iterable[File]) -> list[File]:
    """Each place is a file, a directory or a shell-style pattern for names in one."""
    files = []
    for place in places:
        found = place.rglob("*") if place.is_dir() else [place] if place.exists() else place.parent.glob(place.name)
        tables = [
            file
            for file in sorted(found)
            if aiter_json.PATTERN.fullmatch(file.name)
            or vllm_json.PATTERN.fullmatch(file.name)
            or file.match("*tuned_gemm*.csv")
        ]
        if not tables:
            raise InputError(f"{place}: no aiter or vLLM tuning tables here")
        files += tables
    return files


class Tables:
    def __init__(self, places: Sequence[File] = (), arch: str = "") -> None:
        files = table_files(places)
        self.aiter = aiter_json.AiterTables(files, arch)
        self._tables: list[Table] = [self.aiter, TunedCsv(files), vllm_json.VllmTables(files)]
        self.problems = [problem for table in self._tables for problem in table.problems]
        self.given = bool(places)
        self.gaps = [f"A tuning table is malformed: {each}." for each in self.problems if "never chooses" not in each]
        self.hint = f"They are for {' and '.join(self.aiter.archs)}; choose with --arch." if self.aiter.archs else ""
        self._found: dict[Group, Lookup] = {}

    def covers(self, group: Group) -> bool:
        return any(table.covers(group) for table in self._tables)

    def look_up(self, group: Group) -> Lookup:
        if group not in self._found:
            self._found[group] = self._look_up(group)
        return self._found[group]

    def _look_up(self, group: Group) -> Lookup:
        table = next((table for table in self._tables if table.covers(group)), None)
        possible: list[tuple[Entry, Bounds]] = []
        for box in group.shape.boxes:
            entries = table.entries(group, box.n.low, box.k.low, box.m) if table and box.n.value and box.k.value else []
            if not entries:
                return Lookup()
            possible += [(entry, m) for entry in entries if (m := entry.m.meet(box.m))]
        gaps = {_gap(entry) for entry, _ in possible}
        choices = [entry.choices[:1] for entry, _ in possible]
        return Lookup(
            unanimous({not entry.missing for entry, _ in possible}),
            unanimous({_matches(group, entry, m) for entry, m in possible}),
            unanimous({entry.stops_at is not None for entry, _ in possible}),
            gaps.pop() if len(gaps) == 1 else "",
            choices[0][0] if choices and choices[0] and all(each == choices[0] for each in choices) else {},
        )

    def untuned(self, groups: Iterable[Group]) -> list[Untuned]:
        """The shapes worth tuning, by time."""
        found: dict[str, Untuned] = {}
        for group in groups:
            if self.covers(group) and (gap := self.look_up(group).gap):
                found.setdefault(gap, Untuned(gap, group.shape.hull.n.low, group.shape.hull.k.low, [])).groups.append(
                    group
                )
        return sorted(found.values(), key=lambda each: -each.time_ns)


def _gap(entry: Entry) -> str:
    if entry.stops_at:
        return f"{entry.stops_at[0]} stops at M = {entry.stops_at[1]}"
    return f"missing: {entry.missing}" if entry.missing else ""


def _matches(group: Group, entry: Entry, m: Bounds) -> Truth:
    """Whether every setting that the launch shows is the table's."""
    if not entry.choices:
        return True if entry.missing else None
    shown = group.path.known()
    if not any(all(value is None or shown.get(key, value) == value for key, value in c.items()) for c in entry.choices):
        return False
    if entry.workgroups and group.launch.workgroups:
        least, most = entry.workgroups(m.low), entry.workgroups(m.high)
        return False if not least <= group.launch.workgroups <= most else True if least == most else None
    return True if "tile_m" in shown else None
