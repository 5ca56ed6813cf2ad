"""One shape, or two that are nearly the same, on two paths of which one is much faster."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.model.numbers import COMMON
from auditor.model.path import Path
from auditor.suspects.contrasts import rival_name, rule_against
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign

NEAR = math.log(1.1)  # along each of M, N and K
# Of time per FLOP. A last wave that is nearly empty can cost up to the first; clocks and caches, up to the second.
CLIFF, DISAGREEMENT = 1.5, 1.2
REMEDY = Remedy("Find what sends these launches to the slower path, such as a threshold or a tuner, and pin the other.")

Sizes = tuple[float, float, float]
_same_code = lru_cache(maxsize=4096)(Path.same_code)  # many groups share few paths


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    sized = [(group, sizes) for group in groups if (sizes := _sizes(group))]
    widths, depths = (_clusters({sizes[axis] for _, sizes in sized}) for axis in (1, 2))
    classes = defaultdict(list)
    for group, sizes in sized:
        _, n, k = group.shape.hull
        weight = () if n.value and k.value else group.weight
        kind = group.rank.gpu, _operands(group), group.gemm.batch or 1, weight, widths[sizes[1]], depths[sizes[2]]
        classes[kind].append((group, sizes))
    for members in classes.values():
        yield from _compare([group for group, _ in members], np.log([sizes for _, sizes in members]))


def _sizes(group: Group) -> Sizes | None:
    """Sizes that are tight enough to compare by. Launches of one weight need only their M."""
    m, n, k = group.shape.hull
    if group.gemm.grouped or m.high - m.low > max(m.low // 8, 15):
        return None
    rows = (m.low + m.high) / 2
    if group.weight and not (n.value and k.value):
        return rows, 1, 1
    return (rows, n.high, k.high) if n.high - n.low <= n.low // 8 and k.high - k.low <= k.low // 4 else None


def _operands(group: Group) -> str | None:
    """A library's own formats are one class, since it may also unpack them for a BLAS call, which shows no format."""
    unpacked = "conversions" in group.shape.sources or (group.gemm.dtype and group.gemm.dtype not in COMMON)
    return "own format" if unpacked else group.gemm.dtype


def _clusters(sizes: set[float]) -> dict[float, int]:
    """Number the runs of sizes in which each is near the one before."""
    ordered = sorted(sizes)
    starts = np.diff(np.log(ordered), prepend=-np.inf) > NEAR
    return dict(zip(ordered, np.cumsum(starts).tolist(), strict=True))


def _compare(groups: list[Group], log_sizes: np.ndarray) -> Iterator[Sign]:
    """Set each group beside the nearest in size on each other path."""
    by_path = defaultdict(list)
    for index, group in enumerate(groups):
        by_path[group.path, group.gemm.layout, group.gemm.dtype].append(index)
    if len(by_path) < 2:
        return
    log_flops = log_sizes.sum(axis=1)
    cost = np.array([group.mean_ns for group in groups]) / np.exp(log_flops)
    rival, rival_apart = np.full(len(groups), -1), np.full(len(groups), np.inf)
    for indices in by_path.values():
        own = np.array(indices)[np.lexsort((cost[indices], log_flops[indices]))]
        after = np.searchsorted(log_flops[own], log_flops)
        for other in (own[np.maximum(after - 1, 0)], own[np.minimum(after, len(own) - 1)]):
            apart = np.abs(log_sizes - log_sizes[other]).max(axis=1)
            faster = cost[other] * np.where(apart > 0, CLIFF, DISAGREEMENT) < cost
            for index in np.flatnonzero(faster & (apart <= NEAR) & (apart < rival_apart)).tolist():
                if _is_rival(groups[index], groups[other[index]]):
                    rival[index], rival_apart[index] = other[index], apart[index]
    for index in np.flatnonzero(rival >= 0).tolist():
        speedup = float(cost[index] / cost[rival[index]])
        yield _sign(groups[index], groups[rival[index]].path, speedup, identical=not rival_apart[index])


def _is_rival(slow: Group, fast: Group) -> bool:
    layouts = {slow.gemm.layout, fast.gemm.layout} - {None}
    own_formats = {slow.gemm.dtype, fast.gemm.dtype} - {None, *COMMON}
    return len(layouts) < 2 and len(own_formats) < 2 and not _same_code(slow.path, fast.path)


def _sign(slow: Group, instead: Path, speedup: float, identical: bool) -> Sign:
    name = rival_name(slow.path, instead)
    if identical:
        rule = "one-shape-two-paths"
        reason = f"The same shapes also took {name}, elsewhere in the run or on another rank"
    else:
        rule = "cliff"
        reason = f"Near-identical shapes took {name}"
    reason += f", and ran {speedup:.1f} times as fast."
    saved = slow.mean_ns * (1 - 1 / speedup)
    return Sign(rule, slow, reason, REMEDY, saved, "", rule_against(slow.path, instead), instead=instead)
