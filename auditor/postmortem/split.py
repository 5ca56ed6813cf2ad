"""Both runs' time by cause."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from auditor.columns import Column
from auditor.postmortem import noise
from auditor.postmortem.noise import DRIFT, LEAST_CHANGE
from auditor.postmortem.pairs import Pair, Pairing, timeline_of
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import Part, Timeline

CAUSES = {
    "path-change": "shapes that changed path",
    "speed-change": "the same paths changing speed",
    "shape-mix": "a different mix of shapes",
    "attention": "attention kernels",
    "communication": "communication kernels",
    "quantisation": "quantisation kernels",
    "other-kernels": "other kernels",
    "hidden-graphs": "graphs that hide their kernels",
    "waiting": "waiting for other ranks",
    "idle": "idle GPU",
}
GEMM = ("path-change", "speed-change", "shape-mix")
BUSY = tuple(kind for kind in CAUSES if kind != "idle")
WORK = tuple(kind for kind in BUSY if kind != "waiting")
IDLE_PARTS = {"in-steps": Part.IDLE_IN_STEPS, "between-steps": Part.IDLE_BETWEEN_STEPS, "pauses": Part.PAUSES}
KERNEL_PARTS = {
    "attention": Part.ATTENTION,
    "communication": Part.COMMUNICATION,
    "quantisation": Part.QUANTISATION,
    "other-kernels": Part.OTHER_KERNELS,
    "hidden-graphs": Part.HIDDEN_GRAPHS,
}


@dataclass(frozen=True)
class Change:
    before_ns: float = 0
    after_ns: float = 0
    noise_ns: float = 0

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns

    @property
    def beyond_noise(self) -> bool:
        return abs(self.delta_ns) > self.noise_ns


@dataclass
class Split:
    causes: dict[str, Change]
    idle: dict[str, Change]  # the parts of that cause
    path_drift: float  # a path that changed speed by a smaller fraction is neither faster nor slower

    def total(self, kinds: Iterable[str] = CAUSES) -> Change:
        return _sum([self.causes[kind] for kind in kinds])

    def gap_ns(self, kinds: Iterable[str] = CAUSES) -> int:
        """Each cause is rounded first, so that the causes as reported add up to it."""
        return sum(round(self.causes[kind].delta_ns) for kind in kinds)

    def real_causes(self, kinds: Iterable[str] = WORK) -> list[str]:
        """Those beyond noise, the largest first."""
        real = [kind for kind in kinds if self.causes[kind].beyond_noise]
        return sorted(real, key=lambda kind: -abs(self.causes[kind].delta_ns))

    def main_cause(self, kinds: Sequence[str] = WORK) -> str | None:
        """None if these causes together changed by no more than noise."""
        total = self.total(kinds)
        if abs(total.delta_ns) <= LEAST_CHANGE * total.before_ns:
            return None
        return next((kind for kind in self.real_causes(kinds) if self.causes[kind].delta_ns * total.delta_ns > 0), None)


def _sum(changes: Sequence[Change], divisor: int = 1) -> Change:
    return Change(
        sum(each.before_ns for each in changes) / divisor,
        sum(each.after_ns for each in changes) / divisor,
        sum(each.noise_ns for each in changes) / divisor,
    )


def mean(splits: Sequence[Split]) -> Split:
    count = max(len(splits), 1)
    return Split(
        {kind: _sum([each.causes[kind] for each in splits], count) for kind in CAUSES},
        {name: _sum([each.idle[name] for each in splits], count) for name in IDLE_PARTS},
        max((each.path_drift for each in splits), default=DRIFT),
    )


def split(before: RankRun, after: RankRun, pairing: Pairing, waited: tuple[float, float]) -> Split:
    """`waited` is the share of communication time, before and after, that was spent waiting for other ranks."""
    old = _weighted(timeline_of(before), pairing.before_weights)
    new = _weighted(timeline_of(after), pairing.after_weights)
    new[Part.GEMM] = pairing.after_gemm_ns
    changed = [pair for pair in pairing.pairs if pair.path_changed]
    kept = [pair for pair in pairing.pairs if not pair.path_changed]
    old_paired_ns, new_paired_ns = _times_ns(pairing.pairs)
    old_mix_ns, new_mix_ns = old[Part.GEMM] - old_paired_ns, new[Part.GEMM] - new_paired_ns

    chance_ns = noise.chance_ns(before, after, pairing)
    if not pairing.same_work:  # another mix of shapes may move other kernels twice as far as it moves the GEMMs
        others = list(KERNEL_PARTS.values())
        chance_ns[others] += 2 * old[others] * abs(new_mix_ns - old_mix_ns) / max(old[Part.GEMM], 1)
    least_ns = float(LEAST_CHANGE * min(old[: Part.IDLE_IN_STEPS].sum(), new[: Part.IDLE_IN_STEPS].sum()))
    path_drift = noise.path_drift(kept, old[Part.GEMM]) if pairing.observed else DRIFT

    def change(before_ns: float, after_ns: float, part: Part, drift: float = DRIFT) -> Change:
        noise_ns = max(math.hypot(drift * before_ns, chance_ns[part]), least_ns)
        return Change(float(before_ns), float(after_ns), noise_ns)

    causes = {
        "path-change": change(*_times_ns(changed), Part.GEMM, path_drift),
        "speed-change": change(*_times_ns(kept), Part.GEMM, noise.speed_drift(kept)),
        "shape-mix": change(old_mix_ns, new_mix_ns, Part.GEMM),
    }
    causes |= {kind: change(old[part], new[part], part) for kind, part in KERNEL_PARTS.items()}
    old_ns, new_ns = old[Part.COMMUNICATION], new[Part.COMMUNICATION]
    causes["communication"] = change(old_ns * (1 - waited[0]), new_ns * (1 - waited[1]), Part.COMMUNICATION)
    causes["waiting"] = change(old_ns * waited[0], new_ns * waited[1], Part.COMMUNICATION)
    idle = {name: change(old[part], new[part], part) for name, part in IDLE_PARTS.items()}
    all_idle = _sum(list(idle.values()))
    noise_ns = max(idle["in-steps"].noise_ns, idle["between-steps"].noise_ns)
    causes["idle"] = Change(all_idle.before_ns, all_idle.after_ns, noise_ns)
    return Split(causes, idle, path_drift)


def _times_ns(pairs: list[Pair]) -> tuple[float, float]:
    """Before and after."""
    return sum(pair.before_ns for pair in pairs), sum(pair.after_ns for pair in pairs)


def _weighted(timeline: Timeline, weights: Column) -> Column:
    """The time of each Part. A pause has nothing to do with the amount of work, so it is never scaled."""
    time_ns = weights[timeline.step_kind] @ timeline.time_ns
    time_ns[Part.PAUSES] = timeline.time_ns[:, Part.PAUSES].sum()
    return time_ns
