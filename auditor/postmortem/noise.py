"""How far two runs may differ with no cause: by drift between captures, and by chance among steps."""

import numpy as np

from auditor.columns import Column
from auditor.postmortem import by_step
from auditor.postmortem.pairs import Basis, Pair, Pairing, timeline_of, tokens_by_kind
from auditor.shapes.reduced import RankRun
from auditor.shapes.timeline import OtherTimes, Part

# Between two H100 captures of one build, a site's GEMMs differ by about 5%, and all the work by 1 to 2%.
DRIFT = 0.05
LEAST_CHANGE = 0.02
SHAPE_DRIFT = 0.2  # a single shape has few launches, and strays further
STANDARD_ERRORS = 2
# Attention follows the lengths of the contexts, which no trace shows. Between the halves of one capture, it differs by
# up to a third in like steps.
CONTEXT_DRIFT = 0.5


def chance_ns(before: RankRun, after: RankRun, pairing: Pairing) -> Column:
    """For each Part, the change that the spread over steps could explain."""
    ours, theirs = timeline_of(before), timeline_of(after)
    by_steps = pairing.basis == by_step.BASIS
    if pairing.like_steps_ns is None or by_steps:
        variance = _variance(before, ours.time_ns, pairing.before_weights)
        variance += _variance(after, theirs.time_ns, pairing.after_weights)
    else:  # the steps pair one to one, so what they have in common cancels
        variance = _variance(before, pairing.like_steps_ns - ours.time_ns, pairing.before_weights)
    if by_steps or not variance[Part.GEMM]:
        variance[Part.GEMM] += pairing.gemm_variance
    errors_ns = STANDARD_ERRORS * np.sqrt(variance)
    if by_steps:
        errors_ns[Part.ATTENTION] += _context_ns(ours.others, theirs.others, pairing.before_weights)
    return errors_ns


def _variance(run: RankRun, time_ns: Column, weights: Column) -> Column:
    """Of each column's weighted total, from how far the steps of one known size differ among themselves."""
    step_kind = timeline_of(run).step_kind
    sized = tokens_by_kind(run)[step_kind] != 0
    kind, time_ns = step_kind[sized], time_ns[sized]
    steps = np.bincount(kind)[kind]
    variance = np.zeros(len(Part))
    for part in Part:
        deviation_ns = time_ns[:, part] - np.bincount(kind, time_ns[:, part])[kind] / steps
        variance[part] = ((weights[kind] * deviation_ns) ** 2 * steps / np.maximum(steps - 1, 1)).sum()
    return variance


def _context_ns(ours: OtherTimes, theirs: OtherTimes, weights: Column) -> float:
    """What other contexts could explain of attention's time; nothing if its costliest kernel was replaced."""
    time_ns = np.bincount(ours.name, weights[ours.kind] * ours.time_ns * (ours.part == Part.ATTENTION))
    same_kernel = time_ns.any() and ours.names[time_ns.argmax()] in theirs.names
    return CONTEXT_DRIFT * float(time_ns.sum()) if same_kernel else 0


def speed_drift(kept: list[Pair]) -> float:
    """Drift moves all shapes a little. It does not explain a change that comes mostly from a few that moved far."""
    delta_ns = sum(pair.delta_ns for pair in kept)
    far = (pair for pair in kept if pair.basis != Basis.ESTIMATED and abs(pair.delta_ns) > SHAPE_DRIFT * pair.before_ns)
    return 0 if delta_ns and sum(pair.delta_ns for pair in far) / delta_ns > 0.5 else DRIFT


def path_drift(kept: list[Pair], gemm_ns: float) -> float:
    """The GEMMs that kept their path show how far these two captures drift, if there are enough of them."""
    before_ns = sum(pair.before_ns for pair in kept)
    if before_ns <= DRIFT * gemm_ns:
        return DRIFT
    return min(max(abs(sum(pair.delta_ns for pair in kept)) / before_ns, LEAST_CHANGE), DRIFT)
