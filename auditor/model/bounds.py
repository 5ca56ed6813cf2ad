"""What is known of a GEMM's sizes, where out[M,N] = x[M,K] @ w[N,K].T and M counts tokens.

A Shape is a union of boxes, and the true sizes lie in one of them. Evidence combines by intersection.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import msgspec
import numpy as np

UNBOUNDED = 1 << 62
MAX_BOXES = 256  # past this a shape becomes its hull, so that intersections stay cheap
MAX_FACTORED = 1 << 40  # no GPU holds a matrix with more tiles or groups


def cdiv(a: int, b: int) -> int:
    return -(-a // b)


@cache
def divisors(number: int) -> tuple[int, ...]:
    trial = np.arange(1, math.isqrt(number) + 1)
    small = trial[number % trial == 0].tolist()
    return tuple(sorted({*small, *(number // each for each in small)}))


class Bounds(NamedTuple):
    """The multiples of `step` from `low` to `high`."""

    low: int = 1
    high: int = UNBOUNDED
    step: int = 1

    @classmethod
    def exactly(cls, value: int) -> "Bounds":
        return cls(value, value)

    @classmethod
    def tiles(cls, count: int, tile: int, rounded_to: int = 1) -> "Bounds":
        """The sizes that take `count` tiles, once the count is rounded up to a multiple of `rounded_to`."""
        return cls(max(count - rounded_to, 0) * tile + 1, count * tile)

    @classmethod
    def multiples(cls, step: int) -> "Bounds":
        return cls(step, UNBOUNDED, step)

    @property
    def value(self) -> int | None:
        return self.low if self.low == self.high else None

    @property
    def bounded(self) -> bool:
        return self.high < UNBOUNDED

    def admits(self, value: int) -> bool:
        return self.low <= value <= self.high and value % self.step == 0

    def meet(self, other: "Bounds") -> "Bounds | None":
        low, high, step = self
        other_low, other_high, other_step = other
        if step == other_step == 1:  # by far the commonest, and mostly one holds the other
            if other_low <= low <= high <= other_high:
                return self
            if low <= other_low <= other_high <= high:
                return other
            if high < other_low or other_high < low:
                return None
        elif other is ANY:
            return self
        low, high = max(low, other_low), min(high, other_high)
        step = math.lcm(step, other_step)
        if step > 1:
            low = cdiv(low, step) * step
            high = high // step * step if high < UNBOUNDED else high
        return None if low > high else Bounds(low, high, 1 if low == high else step)


ANY = Bounds()


def hull(all_bounds: Iterable[Bounds]) -> Bounds:
    parts = list(all_bounds)
    if len(parts) == 1:
        return parts[0]
    lows, highs, _ = zip(*parts, strict=True)
    low, high = min(lows), max(highs)
    return Bounds(low, high, 1 if low == high else math.gcd(*[a if a == b else step for a, b, step in parts]))


class Box(NamedTuple):
    m: Bounds = ANY
    n: Bounds = ANY
    k: Bounds = ANY

    def meet(self, other: "Box") -> "Box | None":
        """This very box if `other` holds it."""
        our_m, our_n, our_k = self
        their_m, their_n, their_k = other
        if (
            (m := our_m if their_m is ANY else our_m.meet(their_m))
            and (n := our_n if their_n is ANY else our_n.meet(their_n))
            and (k := our_k if their_k is ANY else our_k.meet(their_k))
        ):
            return self if m is our_m and n is our_n and k is our_k else Box(m, n, k)
        return None


_EVERYTHING = frozenset([Box()])


class Shape(msgspec.Struct, frozen=True, cache_hash=True, dict=True):
    """A Shape with no boxes is a contradiction, and is false."""

    boxes: frozenset[Box] = _EVERYTHING
    sources: tuple[str, ...] = ()

    @classmethod
    def any_of(cls, source: str, boxes: Iterable[Box]) -> "Shape":
        return cls(frozenset(boxes), (source,))

    @classmethod
    def of(cls, source: str, m: int | Bounds = ANY, n: int | Bounds = ANY, k: int | Bounds = ANY) -> "Shape":
        box = []
        for size in (m, n, k):
            bounds = size if isinstance(size, Bounds) else Bounds(size, size)
            if not 1 <= bounds.low <= bounds.high:
                return cls(frozenset(), (source,))
            box.append(bounds)
        return cls(frozenset([Box(*box)]), (source,))

    @classmethod
    def tile_product(cls, source: str, tiles: int, tile_m: int, tile_n: int) -> "Shape":
        """ceil(M / tile_m) * ceil(N / tile_n) == tiles."""
        if min(tiles, tile_m, tile_n) < 1 or tiles > MAX_FACTORED:
            return cls()
        return cls.any_of(
            source, (Box(Bounds.tiles(d, tile_m), Bounds.tiles(tiles // d, tile_n)) for d in divisors(tiles))
        )

    def __bool__(self) -> bool:
        return bool(self.boxes)

    def __and__(self, other: "Shape") -> "Shape":
        if not other.sources and other.boxes == _EVERYTHING:
            return self
        boxes = frozenset([both for ours in self.boxes for theirs in other.boxes if (both := ours.meet(theirs))])
        if boxes == self.boxes:
            return self
        sources = other.sources if boxes == other.boxes else tuple(dict.fromkeys(self.sources + other.sources))
        narrowed = Shape(boxes, sources)
        return narrowed if len(boxes) <= MAX_BOXES else Shape(frozenset([narrowed.hull]), sources)

    def narrowed(self, evidence: "Shape") -> "Shape":
        """The intersection, unless weaker `evidence` contradicts what is known; then it is about something else."""
        return (self & evidence) or self

    def of_weight(self) -> "Shape":
        """What this says of N and K, which holds for the same weight at any M."""
        if self.boxes is _EVERYTHING:
            return self
        return Shape(frozenset([Box(ANY, n, k) for _, n, k in self.boxes]), self.sources)

    @cached_property
    def hull(self) -> Box:
        if len(self.boxes) == 1:
            return next(iter(self.boxes))
        return Box(*map(hull, zip(*self.boxes, strict=True)))

    @property
    def exact(self) -> tuple[int, int, int] | None:
        m, n, k = self.hull
        return (m.low, n.low, k.low) if m.low == m.high and n.low == n.high and k.low == k.high else None

    @property
    def source(self) -> str:
        return "+".join(self.sources) or "unknown"

    def admits(self, m: int, n: int, k: int) -> bool:
        return any(box.m.admits(m) and box.n.admits(n) and box.k.admits(k) for box in self.boxes)


@dataclass(frozen=True)
class Groups:
    """M * K / `size` lies in `counts`: a quantiser's input, in scale groups."""

    counts: range
    size: int = 128
    size_is_known: bool = True  # otherwise it is an argument of the launch, and `size` is only the usual one

    def widths(self, m: int) -> list[int]:
        """The K that go with a given M."""
        first = max(cdiv(self.counts.start, m), 1)
        return [groups * self.size for groups in range(first, (self.counts.stop - 1) // m + 1)]

    def heights(self, k: int) -> list[int]:
        """The M that go with a given K."""
        return [m // self.size for m in self.widths(k // self.size)] if k % self.size == 0 else []

    def boxes(self, rows: Sequence[Bounds] = (ANY,)) -> list[Box]:
        """Each M and K that this could be, of the M that lie in any of these ranges."""
        if self.counts.stop > MAX_FACTORED:
            return [Box()]
        found = []
        for count in range(max(self.counts.start, 1), self.counts.stop):
            heights = divisors(count)
            for low, high, _ in rows:
                for m in heights[bisect_left(heights, low) : bisect_right(heights, high)]:
                    k = count // m * self.size
                    found.append(Box(Bounds(m, m), ANY, Bounds(k, k)))
        return found


@dataclass(frozen=True)
class Elementwise:
    """A kernel that gives each workgroup equally many elements of one matrix."""

    workgroups: int
    block_elements: tuple[int, ...]  # every count that a workgroup may have
    usual_block_elements: int = 0  # the count under default settings, where the launch shows it

    def widths(self, rows: int, block_elements: int = 0) -> list[Bounds]:
        """The widths that a matrix of so many rows can have."""
        counts = [block_elements] if block_elements else self.block_elements
        ends = ((cdiv((self.workgroups - 1) * each + 1, rows), self.workgroups * each // rows) for each in counts)
        return [Bounds(low, high) for low, high in ends if low <= high]
