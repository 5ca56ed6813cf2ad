"""Folds pairs into rows for a reader: ranges of M over which a change wins, loses or does neither."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from enum import StrEnum
from functools import cached_property

from auditor.model.bounds import Bounds, Box, hull
from auditor.postmortem.pairs import Basis, Pair
from auditor.postmortem.split import DRIFT, Split

MAX_DETAILED_ROWS = 40  # about as long as a table in a pull request gets
MAX_SPREAD = 1.5  # speed-ups further apart than this get a row each
SMALL_TILE_ROWS = 64
# Where the same code as a whole kept its speed, single rows of two H100 captures of one build still differ by 10%.
ROW_DRIFT = 0.2


class Verdict(StrEnum):
    FASTER = "faster"
    SLOWER = "slower"
    SAME = "same"  # within noise


class Band:
    def __init__(self, pairs: list[Pair]) -> None:
        self.pairs = pairs
        self.before_ns = sum(pair.before_ns for pair in pairs)
        self.after_ns = sum(pair.after_ns for pair in pairs)
        self.verdict = Verdict.SAME

    def absorb(self, other: "Band") -> None:
        self.pairs += other.pairs
        self.before_ns += other.before_ns
        self.after_ns += other.after_ns

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns

    @property
    def speedup(self) -> float | None:
        return self.before_ns / self.after_ns if self.after_ns else None

    @property
    def observed(self) -> bool:
        return all(pair.basis == Basis.OBSERVED for pair in self.pairs)

    @cached_property
    def costliest(self) -> Pair:
        return max(self.pairs, key=lambda pair: pair.before_ns)

    @cached_property
    def sizes(self) -> Box:
        """M as the range that holds every pair's. The pairs of one site narrow its N and K, and others widen them."""
        m, n, k = (set(axis) for axis in zip(*{pair.sizes for pair in self.pairs}, strict=True))
        sites = {site_name(pair) for pair in self.pairs}
        combine = _narrowest if len(sites) == 1 and "" not in sites else hull
        return Box(hull(m), combine(n), combine(k))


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


def has_m(pair: Pair) -> bool:
    """Whether M is known to within a factor of two, or to lie in one small tile."""
    m = pair.sizes.m
    return m.high <= max(2 * m.low, SMALL_TILE_ROWS)


def _octave(pair: Pair) -> int:
    """M is above 2 ** (octave - 1) and at most 2 ** octave; -1 if unknown."""
    return (pair.sizes.m.high - 1).bit_length() if has_m(pair) else -1


def by_weight(pairs: list[Pair], split: Split) -> list[Band]:
    """The kernels' table, the largest change first: a row a shape if they are few, and else rows for ranges of M."""

    def weight(pair: Pair) -> Hashable:
        return site_name(pair) or (pair.sizes.n.value, pair.sizes.k.value), pair.before.gemm.dtype, pair.path_changed

    def paths(pair: Pair) -> Hashable:
        return weight(pair), pair.routes

    def shape(pair: Pair) -> Hashable:
        return paths(pair), pair.sizes

    def families(pair: Pair) -> Hashable:
        return weight(pair), pair.before.path.family, pair.after.path.family

    key = next((each for each in (shape, paths) if _few(pairs, each)), families)
    return sorted(_bands(pairs, key, split), key=lambda band: -abs(band.delta_ns))


def by_m(pairs: list[Pair], split: Split) -> list[Band]:
    """For the shapes that changed path, all weights together: each change of library, by rising M."""
    changed = [pair for pair in pairs if pair.path_changed and has_m(pair)]
    return _bands(changed, lambda pair: (is_experts(pair), pair.before.path.family, pair.after.path.family), split)


def _few(pairs: list[Pair], key: Callable[[Pair], Hashable]) -> bool:
    seen = set()
    for pair in pairs:
        seen.add(key(pair))
        if len(seen) > MAX_DETAILED_ROWS:
            return False
    return True


def _bands(pairs: list[Pair], key: Callable[[Pair], Hashable], split: Split) -> list[Band]:
    """Among pairs with one key, neighbouring octaves of M that fared alike become one band."""
    octaves: dict[Hashable, dict[int, list[Pair]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        octaves[key(pair)][_octave(pair)].append(pair)
    bands: list[Band] = []
    for members in octaves.values():
        growing = None
        for number in sorted(members):
            band = Band(members[number])
            band.verdict = _verdict(band, split)
            if growing and _alike(growing, band):
                growing.absorb(band)
            else:
                bands.append(band)
                growing = band if number >= 0 else None
    return bands


def _alike(ours: Band, theirs: Band) -> bool:
    low, high = sorted(band.speedup or 1 for band in (ours, theirs))
    return ours.verdict == theirs.verdict and high <= MAX_SPREAD * low


def _verdict(band: Band, split: Split) -> Verdict:
    pairs, before_ns, after_ns = band.pairs, band.before_ns, band.after_ns
    if pairs[0].path_changed:
        drift = split.path_drift
    elif split.causes["speed-change"].beyond_noise:
        drift = DRIFT
    elif any(pair.basis == Basis.ESTIMATED for pair in pairs):  # a wave more or less puts an estimate far out
        return Verdict.SAME
    else:
        drift = ROW_DRIFT
    if max(before_ns, after_ns) <= (1 + drift) * min(before_ns, after_ns):
        return Verdict.SAME
    return Verdict.FASTER if after_ns < before_ns else Verdict.SLOWER
