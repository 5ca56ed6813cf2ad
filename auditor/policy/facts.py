"""The names that expressions can use, and their values for a group of launches."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from auditor.libraries import FAMILIES, NUMBER_TYPES
from auditor.model.bounds import Bounds, Box
from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.policy.expressions import NUMBER, TEXT, TRUTH, Expression, Vocabulary
from auditor.policy.intervals import Interval, Truth, unanimous
from auditor.policy.tables import Tables

TABLE_FACTS = frozenset(["in_table", "matches_table", "past_last_bucket"])
_KINDS: dict[Any, str] = {int | None: NUMBER, bool | None: TRUTH}
_TYPES = {
    **{
        field.name: _KINDS.get(field.type, TEXT)
        for field in dataclasses.fields(Path)
        if field.name not in ("label", "shared_bytes")
    },
    **dict.fromkeys(("m", "n", "k", "batch", "element_bytes", "workgroups", "threads", "sms", "helpers"), NUMBER),
    **dict.fromkeys(("duration_us", "helper_us", "tflops", "gb_per_s", "time_share", "slowdown"), NUMBER),
    **dict.fromkeys(("paths_for_shape", "paths_for_weight"), NUMBER),
    **dict.fromkeys(("path", "name", "arch", "gpu"), TEXT),
    **dict.fromkeys(("bias", *TABLE_FACTS), TRUTH),
}


def vocabulary(own_families: Iterable[str] = ()) -> Vocabulary:
    dtypes = [dtype.lower() for dtype in NUMBER_TYPES]
    choices = {
        "family": [*FAMILIES, *(family.lower() for family in own_families)],
        "dtype": dtypes,
        "out_dtype": dtypes,
        "scaling": ["block", "tensor", "ggml"],
        "math": ["tensor", "simt"],
        "layout": ["nn", "nt", "tn", "tt", "preshuffled"],
        "cache_modifier": [".ca", ".cg", ".cs", ".cv", "none"],
    }
    return Vocabulary(_TYPES, choices)


class Peers:
    """What a group's facts need to know about the other groups, on every rank."""

    def __init__(self, groups: Sequence[Group], kernel_ns: Mapping[Rank, int]) -> None:
        self.groups, self.kernel_ns = groups, kernel_ns

    @cached_property
    def path_ns(self) -> Counter:
        total: Counter = Counter()
        for group in self.groups:
            total[group.rank, group.path] += group.total_ns
        return total

    def _by(self, key: Callable[[Group], tuple]) -> dict[Group, list[Group]]:
        alike = defaultdict(list)
        for group in self.groups:
            if found := key(group):
                alike[group.rank.gpu, found].append(group)
        return {group: members for members in alike.values() for group in members}

    @cached_property
    def same_weight(self) -> dict[Group, list[Group]]:
        return self._by(lambda group: group.weight)

    @cached_property
    def same_shape(self) -> dict[Group, list[Group]]:
        return self._by(
            lambda g: (g.weight, g.shape.hull.m, g.path.layout) if g.weight and g.shape.hull.m.value else ()
        )


class Facts:
    def __init__(self, group: Group, peers: Peers, tables: Tables) -> None:
        self.group, self._peers, self._tables = group, peers, tables

    def truth(self, expression: Expression) -> Truth:
        return self.decide(expression.evaluate)

    def decide(self, evaluate: Callable[[Callable[[str], Any]], Truth]) -> Truth:
        """True or False only if it is so for every shape within the bounds."""

        def within(box: Box) -> Truth:
            return evaluate(lambda name: self._value(name, box))

        shape = self.group.shape
        truth = within(shape.hull)
        return unanimous({within(box) for box in shape.boxes}) if truth is None and len(shape.boxes) > 1 else truth

    def _value(self, name: str, box: Box) -> Any:
        group, peers = self.group, self._peers
        match name:
            case "m" | "n" | "k":
                return getattr(box, name)
            case "batch":
                return group.batch or Bounds()
            case "bias" | "helpers" | "element_bytes":
                return getattr(group, name)
            case "workgroups" | "threads" | "name":
                return getattr(group.launch, name) or None
            case "arch" | "sms":
                return getattr(group.rank.gpu, name) or None
            case "gpu":
                return group.rank.gpu.name
            case "path":
                return group.path.label
            case "duration_us":
                return group.time_ns / group.launches / 1e3
            case "helper_us":
                return group.helper_ns / group.launches / 1e3
            case "tflops" | "gb_per_s":
                return self._rate(box, name == "tflops")
            case "time_share":
                return peers.path_ns[group.rank, group.path] / max(peers.kernel_ns[group.rank], 1)
            case "slowdown":
                best_ns = min((other.mean_ns for other in peers.same_shape.get(group, ())), default=0)
                return group.mean_ns / best_ns if best_ns else None
            case "paths_for_shape" | "paths_for_weight":
                alike = peers.same_shape if name == "paths_for_shape" else peers.same_weight
                return len({other.path for other in alike.get(group, ())}) or Bounds()
            case _ if name in TABLE_FACTS:
                return getattr(self._tables.look_up(group), name)
        return getattr(group.path, name)

    def _rate(self, box: Box, flops: bool) -> Interval | None:
        group = self.group
        if not group.mean_ns or group.path.grouped or not (flops or group.element_bytes):
            return None
        least, most = (group.work(*(bounds[end] for bounds in box))[not flops] for end in (0, 1))
        bounded = group.batch and all(bounds.bounded for bounds in box)
        per_ns = group.mean_ns * (1e3 if flops else 1)
        return Interval(least / per_ns, most / per_ns if bounded else math.inf)
