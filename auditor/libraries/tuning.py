"""What a library's tuning tables prescribe. A package's `tables` module lists its formats in `READERS`."""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any, ClassVar, NamedTuple, Self

from auditor.libraries.tuning_files import Faults, Found, find, without_backups
from auditor.model.bounds import Bounds
from auditor.model.group import Group
from auditor.model.path import Path
from auditor.model.step import Place


@dataclass(frozen=True)
class Choice:
    settings: dict[str, Any]  # fields of a Path; one that is None can be anything
    fits: bool | None = None  # whether the launch's kernel or grid, apart from its settings, shows this choice

    def taken_by(self, path: Path) -> bool | None:
        """None where the launch shows too little."""
        pairs = ((getattr(path, name), value) for name, value in self.settings.items())
        if any(shown is not None and value is not None and shown != value for shown, value in pairs):
            return False
        if self.fits is not None:
            return self.fits
        return True if path.tile_m and "tile_m" in self.settings else None


@dataclass(frozen=True)
class Entry:
    """What a table gives for one weight, over a range of M."""

    choices: list[Choice] = field(default_factory=list)  # several where releases or unseen options differ
    missing: str = ""  # the file or row that would have held a tuned choice
    past_last_bucket: str = ""  # which file stops short of this range, and where
    unused: str = ""  # as `missing`, where the launch shows that it took no row, though there may be one


@dataclass(frozen=True)
class Audited:
    """What tables need to know of the run."""

    arch: str = ""  # chooses among tables for several GPUs, where a launch ran on none of them
    groups: Sequence[Group] = ()
    on_one_gpu: bool = False  # no kernel passes data between GPUs


class Reader(ABC):
    """The tables of one format."""

    FILE_NAME: ClassVar[re.Pattern[str]]
    OWN_FOLDERS: ClassVar[re.Pattern[str]] = re.compile("")  # where, below a folder of tables, the library also looks

    def __init__(self, files: Sequence[File], audited: Audited) -> None:
        self.faults = Faults()
        self.files, self.audited = files, audited
        self.expert_weights = expert_weights(audited.groups)

    @classmethod
    def among(cls, found: Iterable[Found], audited: Audited) -> Self:
        ignored = Faults()
        ours = [each for each in found if cls.FILE_NAME.search(each.file.as_posix())]
        reader = cls(without_backups(ours, cls.OWN_FOLDERS, ignored), audited)
        reader.faults.remarks += ignored.remarks
        return reader

    @classmethod
    def at(cls, place: File, arch: str = "") -> Self:
        unreadable = Faults()
        reader = cls.among(find(place, unreadable), Audited(arch))
        reader.faults.errors += unreadable.errors
        return reader

    @property
    def hint(self) -> str:
        """What to try, if these tables cover none of a trace's launches."""
        return ""

    @abstractmethod
    def covers(self, group: Group) -> bool:
        """Whether the launch's kernel is chosen by these tables."""

    @abstractmethod
    def entries(self, group: Group, m: Bounds, n: int, k: int) -> list[Entry]:
        """Every entry that a launch with such a shape could get; none if that cannot be told."""

    def unsized_entries(self, group: Group) -> list[Entry]:
        """As `entries`, for a launch whose N or K is not known."""
        return []


def pieces(m: Bounds, starts: Iterable[int]) -> Iterator[Bounds]:
    """The bounds, cut so that a piece begins at each of the starts."""
    edges = [m.low, *sorted({start for start in starts if m.low < start <= m.high}), m.high + 1]
    for low, end in itertools.pairwise(edges):
        if piece := m.meet(Bounds(low, end - 1)):
            yield piece


class ExpertLayer(NamedTuple):
    """The sizes by which tables know a layer of experts, on one rank."""

    experts: int
    top_k: int
    hidden: int  # 0 where it is not known
    width: int  # of one expert's activation
    is_output: bool  # the launch multiplies by the experts' output weights, and not their input weights


def expert_weights(groups: Iterable[Group]) -> frozenset[tuple[int | None, int | None]]:
    return frozenset((g.shape.hull.n.value, g.shape.hull.k.value) for g in groups if g.gemm.grouped)


def expert_layer(group: Group, n: int, k: int, others: frozenset[tuple[int | None, int | None]]) -> ExpertLayer | None:
    """`others` are the N and K of the run's launches for experts. They tell a gated MLP from a plain one."""
    experts, top_k, place = group.gemm.experts, group.gemm.top_k, group.site.place if group.site else None
    if not experts or not top_k:
        return None
    if place == Place.EXPERTS_IN or group.whole_mlp or (place != Place.EXPERTS_OUT and (k, n // 2) in others):
        is_plain = (k, n) in others and (k, n // 2) not in others
        return ExpertLayer(experts, top_k, hidden=k, width=n if is_plain else n // 2, is_output=False)
    if place == Place.EXPERTS_OUT or (2 * k, n) in others:
        return ExpertLayer(experts, top_k, hidden=n, width=k, is_output=True)
    return None
