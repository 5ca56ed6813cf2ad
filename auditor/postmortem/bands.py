"""Folds pairs into rows for a reader: ranges of M over which a change wins, loses or does neither."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from auditor.model.bounds import Bounds, Box, hull
from auditor.postmortem.noise import DRIFT, SHAPE_DRIFT
from auditor.postmortem.pairs import Basis, Pair
from auditor.postmortem.split import Split

MAX_DETAILED_ROWS = 40  # about as long as a table in a pull request gets
MAX_SPREAD = 1.5  # speed-ups further apart than this get a row each
SMALL_TILE_ROWS = 64


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"  # within noise


@dataclass
class Band:
    pairs: list[Pair]
    before_ns: float
    after_ns: float
    verdict: Verdict = Verdict.SAME

    @classmethod
    def joining(cls, bands: list["Band"], verdict: Verdict = Verdict.SAME) -> "Band":
        pairs = [pair for band in bands for pair in band.pairs]
        return cls(pairs, sum(band.before_ns for band in bands), sum(band.after_ns for band in bands), verdict)

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns

    @property
    def speedup(self) -> float | None:
        return self.before_ns / self.after_ns if self.after_ns else None

    @cached_property
    def observed(self) -> bool:
        return all(pair.basis == Basis.OBSERVED for pair in self.pairs)

    @cached_property
    def costliest(self) -> Pair:
        return max(self.pairs, key=lambda pair: pair.before_ns)

    @cached_property
    def m(self) -> Bounds:
        return Bounds(min(pair.sizes.m.low for pair in self.pairs), max(pair.sizes.m.high for pair in self.pairs))

    @cached_property
    def sizes(self) -> Box:
        """Of one weight. The pairs of a site narrow its N and K; without a site, the bounds hold every pair's."""
        combine = _narrowest if site_name(self.costliest) else hull
        return Box(
            self.m, combine({pair.sizes.n for pair in self.pairs}), combine({pair.sizes.k for pair in self.pairs})
        )


def _narrowest(all_bounds: Iterable[Bounds]) -> Bounds:
    parts = list(all_bounds)
    common: Bounds | None = Bounds()
    for bounds in parts:
        common = common and common.meet(bounds)
    return common or hull(parts)


def site_name(pair: Pair) -> str:
    site = pair.before.site or pair.after.site
    return site.name if site else ""


def is_experts(pair: Pair) -> bool:
    return bool(pair.before.gemm.grouped or pair.after.gemm.grouped)


def octave(pair: Pair) -> int:
    """M is above 2 ** (octave - 1) and at most 2 ** octave. -1 unless known to a factor of two, or one small tile."""
    low, high, _ = pair.sizes.m
    return (high - 1).bit_length() if high <= SMALL_TILE_ROWS or high <= 2 * low else -1


def cells(pairs: list[Pair]) -> list[Band]:
    """The pairs that every table keeps together: each shape if they are few, and else each weight, path and octave."""
    by_shape = _few(pairs, lambda pair: (pair.routes, site_name(pair), pair.sizes))
    members = defaultdict(list)
    for pair in pairs:
        members[pair.routes, _weight(pair), pair.sizes if by_shape else octave(pair)].append(pair)
    return [
        Band(each, sum(pair.before_ns for pair in each), sum(pair.after_ns for pair in each))
        for each in members.values()
    ]


def by_weight(all_cells: list[Band], split: Split) -> list[Band]:
    """The kernels' table, the largest change first: the finest division that gives few enough rows."""

    def paths(pair: Pair) -> Hashable:
        return _weight(pair), pair.routes

    def families(pair: Pair) -> Hashable:
        return _weight(pair), pair.before.gemm.dtype, pair.path_changed, pair.before.path.family, pair.after.path.family

    if len(all_cells) <= MAX_DETAILED_ROWS:
        bands = [Band.joining([cell], _verdict(cell, split)) for cell in all_cells]
    else:
        bands = _bands(all_cells, paths if _few([cell.pairs[0] for cell in all_cells], paths) else families, split)
    return sorted(bands, key=lambda band: -abs(band.delta_ns))


def by_m(all_cells: list[Band], split: Split) -> list[Band]:
    """For the shapes that changed path, all weights together: each change of library, by rising M."""
    changed = [cell for cell in all_cells if cell.pairs[0].path_changed and octave(cell.pairs[0]) >= 0]
    return _bands(changed, lambda pair: (is_experts(pair), pair.before.path.family, pair.after.path.family), split)


def _weight(pair: Pair) -> Hashable:
    return site_name(pair) or (pair.sizes.n.value, pair.sizes.k.value)


def _few(pairs: list[Pair], key: Callable[[Pair], Hashable]) -> bool:
    seen = set()
    for pair in pairs:
        seen.add(key(pair))
        if len(seen) > MAX_DETAILED_ROWS:
            return False
    return True


def _bands(all_cells: list[Band], key: Callable[[Pair], Hashable], split: Split) -> list[Band]:
    """Among cells with one key, neighbouring octaves of M that fared alike become one band."""
    octaves: dict[Hashable, dict[int, list[Band]]] = defaultdict(lambda: defaultdict(list))
    for cell in all_cells:
        octaves[key(cell.pairs[0])][octave(cell.pairs[0])].append(cell)
    runs: list[list[Band]] = []
    for members in octaves.values():
        first = None  # of the run that may grow
        for number in sorted(members):
            band = Band.joining(members[number])
            band.verdict = _verdict(band, split)
            if first and _alike(first, band):
                runs[-1].append(band)
            else:
                runs.append([band])
                first = band if number >= 0 else None
    return [Band.joining(run, run[0].verdict) for run in runs]


def _alike(ours: Band, theirs: Band) -> bool:
    low, high = sorted(band.speedup or 1 for band in (ours, theirs))
    return ours.verdict == theirs.verdict and high <= MAX_SPREAD * low


def _verdict(band: Band, split: Split) -> Verdict:
    if band.pairs[0].path_changed:
        drift = split.path_drift
    elif split.causes["speed-change"].beyond_noise:
        drift = DRIFT
    elif any(pair.basis == Basis.ESTIMATED for pair in band.pairs):  # a wave more or less puts an estimate far out
        return Verdict.SAME
    else:
        drift = SHAPE_DRIFT
    if max(band.before_ns, band.after_ns) <= (1 + drift) * min(band.before_ns, band.after_ns):
        return Verdict.SAME
    return Verdict.FASTER if band.after_ns < band.before_ns else Verdict.SLOWER
