"""Both runs' time by cause, and how much of each change may be noise."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from auditor.columns import Column
from auditor.postmortem import by_step
from auditor.postmortem.pairs import Basis, Pair, Pairing, timeline_of
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import OtherTimes, Part, Timeline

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

# Between two H100 captures of one build, the same GEMMs differ by up to 5%, and all the work by 1 to 2%.
DRIFT = 0.05
SHAPE_DRIFT = 0.2  # single shapes differ by up to 10%
LEAST_CHANGE = 0.02
STANDARD_ERRORS = 2
# Attention follows the lengths of the contexts, which no trace shows. Between the halves of one capture, it differs by
# up to a third in like steps.
CONTEXT_DRIFT = 0.5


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
    chance_ns = _chance_ns(before, after, pairing)
    least_ns = LEAST_CHANGE * min(old[: Part.IDLE_IN_STEPS].sum(), new[: Part.IDLE_IN_STEPS].sum())

    def change(before_ns: float, after_ns: float, part: Part, drift: float = DRIFT) -> Change:
        return Change(
            float(before_ns), float(after_ns), max(math.hypot(drift * before_ns, chance_ns[part]), float(least_ns))
        )

    changed = _sum([Change(pair.before_ns, pair.after_ns) for pair in pairing.pairs if pair.path_changed])
    kept = _sum([Change(pair.before_ns, pair.after_ns) for pair in pairing.pairs if not pair.path_changed])
    path_drift = _path_drift(kept, old[Part.GEMM]) if pairing.observed else DRIFT
    rest_ns = old[Part.GEMM] - changed.before_ns - kept.before_ns, new[Part.GEMM] - changed.after_ns - kept.after_ns
    if not pairing.same_work:  # another mix of shapes moves the other kernels about as much as it moves the GEMMs
        mix = abs(rest_ns[1] - rest_ns[0]) / max(old[Part.GEMM], 1)
        chance_ns[Part.ATTENTION : Part.IDLE_IN_STEPS] += 2 * mix * old[Part.ATTENTION : Part.IDLE_IN_STEPS]
    causes = {
        "path-change": change(changed.before_ns, changed.after_ns, Part.GEMM, path_drift),
        "speed-change": change(kept.before_ns, kept.after_ns, Part.GEMM, _speed_drift(kept, pairing.pairs)),
        "shape-mix": change(*rest_ns, Part.GEMM),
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


def _weighted(timeline: Timeline, weights: Column) -> Column:
    """The time of each Part. A pause has nothing to do with the amount of work, so it is never scaled."""
    time_ns = weights[timeline.step_kind] @ timeline.time_ns
    time_ns[Part.PAUSES] = timeline.time_ns[:, Part.PAUSES].sum()
    return time_ns


def _chance_ns(before: RankRun, after: RankRun, pairing: Pairing) -> Column:
    """For each Part, the change that the spread over steps could explain."""
    ours_ns, like_ns = timeline_of(before).time_ns, pairing.like_steps_ns
    by_steps = pairing.basis == by_step.BASIS
    if like_ns is None or by_steps:
        variance = _variance(before, ours_ns, pairing.before_weights)
        variance += _variance(after, timeline_of(after).time_ns, pairing.after_weights)
    else:  # the steps pair one to one, so what they have in common cancels
        variance = _variance(before, like_ns - ours_ns, pairing.before_weights)
    if by_steps or not variance[Part.GEMM]:
        variance[Part.GEMM] += pairing.gemm_variance
    chance_ns = STANDARD_ERRORS * np.sqrt(variance)
    if by_steps and _same_attention(timeline_of(before).others, timeline_of(after).others, pairing.before_weights):
        chance_ns[Part.ATTENTION] += (
            CONTEXT_DRIFT * _weighted(timeline_of(before), pairing.before_weights)[Part.ATTENTION]
        )
    return chance_ns


def _same_attention(ours: OtherTimes, theirs: OtherTimes, weights: Column) -> bool:
    """Whether the costliest attention kernel before also runs after."""
    time_ns = np.bincount(ours.name, weights[ours.kind] * ours.time_ns * (ours.part == Part.ATTENTION))
    return bool(time_ns.any()) and ours.names[time_ns.argmax()] in theirs.names


def _variance(run: RankRun, time_ns: Column, weights: Column) -> Column:
    """Of each column's weighted total, from how far the steps of one known size differ among themselves."""
    step_kind = timeline_of(run).step_kind
    sized = np.array([*(bool(kind.tokens) for kind in run.steps.kinds), False])[step_kind]
    kind, time_ns = step_kind[sized], time_ns[sized]
    steps = np.bincount(kind)[kind]
    variance = np.zeros(len(Part))
    for part in Part:
        deviation_ns = time_ns[:, part] - np.bincount(kind, time_ns[:, part])[kind] / steps
        variance[part] = ((weights[kind] * deviation_ns) ** 2 * steps / np.maximum(steps - 1, 1)).sum()
    return variance


def _speed_drift(kept: Change, pairs: list[Pair]) -> float:
    """Drift moves all shapes a little. It does not explain a change that comes mostly from a few that moved far."""
    far_ns = sum(
        pair.delta_ns
        for pair in pairs
        if abs(pair.delta_ns) > SHAPE_DRIFT * pair.before_ns and not pair.path_changed and pair.basis != Basis.ESTIMATED
    )
    return 0 if far_ns * kept.delta_ns > kept.delta_ns**2 / 2 else DRIFT


def _path_drift(kept: Change, gemm_ns: float) -> float:
    """The GEMMs that kept their path show how far these two captures drift, if there are enough of them."""
    if kept.before_ns <= DRIFT * gemm_ns:
        return DRIFT
    return min(max(abs(kept.delta_ns) / kept.before_ns, LEAST_CHANGE), DRIFT)
