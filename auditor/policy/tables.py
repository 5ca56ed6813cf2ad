"""Checks launches against a library's own tuning tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any

from auditor.errors import InputError
from auditor.libraries import parts
from auditor.libraries.tuning import Audited, Entry, Reader
from auditor.libraries.tuning_files import Faults, Found, find
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.policy.intervals import Truth, any_true, unanimous


@dataclass(frozen=True)
class Lookup:
    in_table: Truth = None
    matches_table: Truth = None
    past_last_bucket: Truth = None
    cause: str = ""  # why the launch ran untuned, where that is certain
    expected: dict[str, Any] = field(default_factory=dict)  # the settings, where the table leaves one choice


@dataclass
class Untuned:
    cause: str
    n: int | None
    k: int | None
    groups: list[Group]

    @property
    def time_ns(self) -> int:
        return sum(group.total_ns for group in self.groups)


class Tables:
    def __init__(self, places: Sequence[File] = (), audited: Audited | None = None) -> None:
        """Each place is a file, a folder, or a shell-style pattern for either."""
        self.given = bool(places)
        formats: list[type[Reader]] = [each for part in parts("tables") for each in part.READERS] if places else []
        unreadable = Faults()
        found: list[Found] = []
        for place in places:
            here = find(place, unreadable)
            if not any(each.FILE_NAME.search(one.file.as_posix()) for one in here for each in formats):
                raise InputError(unreadable.errors[-1] if unreadable.errors else f"{place}: no tuning tables here")
            found += here
        self._readers = [each.among(found, audited or Audited()) for each in formats]
        faults = [unreadable, *(reader.faults for reader in self._readers)]
        self.errors = [error for each in faults for error in each.errors]
        self.problems = self.errors + [remark for each in faults for remark in each.remarks]
        self._lookups: dict[Group, Lookup] = {}

    @property
    def hint(self) -> str:
        return " ".join(reader.hint for reader in self._readers if reader.hint)

    def covers(self, group: Group) -> bool:
        return any(reader.covers(group) for reader in self._readers)

    def look_up(self, group: Group) -> Lookup:
        if group not in self._lookups:
            self._lookups[group] = self._look_up(group)
        return self._lookups[group]

    def _look_up(self, group: Group) -> Lookup:
        reader = next((reader for reader in self._readers if reader.covers(group)), None)
        possible = _entries(reader, group) if reader else []
        if not possible:
            return Lookup()
        causes = {_cause(entry) for entry in possible}
        firsts = [entry.choices[0].settings if entry.choices else {} for entry in possible]
        return Lookup(
            in_table=unanimous({not entry.missing for entry in possible}),
            matches_table=unanimous({_matches(group.path, entry) for entry in possible}),
            past_last_bucket=unanimous({bool(entry.past_last_bucket) for entry in possible}),
            cause=causes.pop() if len(causes) == 1 else "",
            expected=firsts[0] if all(each == firsts[0] for each in firsts) else {},
        )

    def untuned(self, groups: Iterable[Group]) -> list[Untuned]:
        """The shapes worth tuning, by time."""
        found: dict[str, Untuned] = {}
        for group in groups:
            if cause := self.look_up(group).cause:
                _, n, k = group.shape.hull
                found.setdefault(cause, Untuned(cause, n.value, k.value, [])).groups.append(group)
        return sorted(found.values(), key=lambda each: -each.time_ns)


def _entries(reader: Reader, group: Group) -> list[Entry]:
    """For every shape that the launch may have had."""
    if not all(box.n.value and box.k.value for box in group.shape.boxes):
        return reader.unsized_entries(group)
    by_shape = [reader.entries(group, m, n.low, k.low) for m, n, k in group.shape.boxes]
    return [entry for entries in by_shape for entry in entries] if all(by_shape) else []


def _cause(entry: Entry) -> str:
    wanted = entry.missing or entry.unused
    return f"missing: {wanted}" if wanted else entry.past_last_bucket


def _matches(path: Path, entry: Entry) -> Truth:
    """Whether the launch took one of the entry's choices. With no table there is nothing for it to differ from."""
    if not entry.choices:
        return True if entry.missing else None
    return any_true({choice.taken_by(path) for choice in entry.choices})
