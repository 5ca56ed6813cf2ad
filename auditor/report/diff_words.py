"""The sentences of a post-mortem: the GPU's work and its main cause first, then idle time."""

from collections.abc import Iterator

from auditor.postmortem import by_step
from auditor.postmortem.bands import Verdict, is_experts
from auditor.postmortem.device import DeviceDiff
from auditor.postmortem.diff import Diff
from auditor.postmortem.gate import Gate, Measure
from auditor.postmortem.noise import DRIFT, LEAST_CHANGE
from auditor.postmortem.pairs import timeline_of
from auditor.postmortem.ranks import Straggler
from auditor.postmortem.split import CAUSES, GEMM, WORK, Change, mean
from auditor.report.words import count, duration, share, sizes

IDLE_NAMES = {"in-steps": "inside steps", "between-steps": "between steps", "pauses": "in pauses"}
MOST_WORK = 0.9  # a lead sentence about less says how much
NOTABLE_SHARE = 0.02  # of the time that changed path; a smaller range of M is left to the tables
_MEASURES = {Measure.busy: "the GPU's work", Measure.gemm: "GEMM time", Measure.wall: "wall time"}


def lead(diff: Diff) -> str:
    if not diff.comparable:
        return f"No verdict: the runs are not comparable. {' '.join(diff.refusals)}"
    sentences = [_work(diff), *_gemms(diff.focus), *_other_way(diff.focus)]
    if diff.straggler:
        sentences.append(_straggler(diff, diff.straggler))
    if diff.focus is not diff:
        others = mean([device.split for device in diff.devices if device is not diff.focus.devices[0]])
        took = _relative(others.total(WORK)) if others.main_cause() else "the same time, within noise"
        sentences.append(f"Elsewhere the work takes {took}.")
    return " ".join(sentences)


def idle(diff: Diff) -> str:
    change = diff.split.causes["idle"]
    text = "Idle time is the same, within noise"
    if change.beyond_noise:
        text = f"The GPU is idle for {duration(abs(change.delta_ns))} {'more' if change.delta_ns > 0 else 'less'}"
        if parts := [f"{duration(p.delta_ns, '+')} {name}" for name, p in idle_parts(diff).items() if p.delta_ns]:
            text += f": {', '.join(parts)}"
    total, pauses = diff.split.total(), diff.split.idle["pauses"]
    wall = Change(total.before_ns - pauses.before_ns, total.after_ns - pauses.after_ns)
    scope = "End to end, without pauses" if pauses.before_ns or pauses.after_ns else "End to end"
    took = _relative(wall) if abs(wall.delta_ns) > LEAST_CHANGE * wall.before_ns else "about as long"
    return f"{text}. {scope}, the run after takes {took} ({_from_to(diff, wall)})."


def idle_parts(diff: Diff) -> dict[str, Change]:
    """Empty where there is nothing to tell apart."""
    parts = {IDLE_NAMES[kind]: part for kind, part in diff.split.idle.items()}
    if not all(device.before.steps.kinds and device.after.steps.kinds for device in diff.devices):
        inside, between = parts.pop("inside steps"), parts.pop("between steps")
        gaps = Change(inside.before_ns + between.before_ns, inside.after_ns + between.after_ns)
        parts = {"in short gaps": gaps} | parts
    shown = {name: part for name, part in parts.items() if part.before_ns or part.after_ns}
    return shown if len(shown) > 1 else {}


def facts(diff: Diff) -> Iterator[str]:
    yield f"Before: {side(diff, 'before')}"
    yield f"After: {side(diff, 'after')}"
    if diff.devices and diff.comparable:
        yield _method(diff)
    if len(diff.devices) > 1 and diff.comparable:
        yield f"Times are means over {len(diff.devices)} GPUs, each compared with its own."
    for name, runs in (("before", [d.before for d in diff.devices]), ("after", [d.after for d in diff.devices])):
        if warm_up_ns := max((timeline_of(run).warm_up_ns for run in runs), default=0):
            yield f"The run {name} begins with {duration(warm_up_ns)} of warm-up kernels, which are left out."


def side(diff: Diff, name: str) -> str:
    """A run's trace and its GPUs."""
    gpus = [(device.before if name == "before" else device.after).rank.gpu for device in diff.devices]
    trace = diff.before if name == "before" else diff.after
    named = ", ".join(dict.fromkeys(str(gpu) for gpu in gpus if gpu.name or gpu.arch))
    return f"{trace}, on {named}" if named else trace


def rank_name(diff: Diff, device: DeviceDiff) -> str:
    """As the run after has it, with no more than tells it from the others."""
    ranks, rank = [each.after.rank for each in diff.devices], device.after.rank
    if len({each.file for each in ranks}) == len(ranks):
        return rank.file
    if len({each.device for each in ranks}) == len(ranks):
        return f"device {rank.device}"
    if len({each.process for each in ranks}) == len(ranks):
        return f"pid {rank.process}"
    return str(rank)


def gate_line(diff: Diff, gate: Gate) -> str:
    subject = f"{_MEASURES[gate.measure]} changed by {gate.percent:+,.1f}%"
    if len(diff.devices) > 1:
        subject += f" on the worst rank ({rank_name(diff, gate.worst)})"
    limit = f"{gate.limit_percent:g}%"
    if gate.exit_status == 1:
        return f"FAIL: {subject}, above the limit of {limit}."
    if gate.doubt:
        return f"INCONCLUSIVE: {subject}, against a limit of {limit}, but {gate.doubt}."
    return f"PASS: {subject}, within the limit of {limit}."


def _relative(change: Change) -> str:
    """As `12% more time`, or as a factor where a percentage would reach 100."""
    if change.before_ns and change.after_ns >= 2 * change.before_ns:
        return f"{change.after_ns / change.before_ns:,.1f} times as long"
    return f"{share(abs(change.delta_ns), change.before_ns)} {'more' if change.delta_ns > 0 else 'less'} time"


def _from_to(diff: Diff, change: Change) -> str:
    return f"{duration(change.before_ns)} to {'' if diff.observed else 'about '}{duration(change.after_ns)}"


def _work(diff: Diff) -> str:
    split = diff.focus.split
    work, kind = split.total(WORK), split.main_cause()
    subject = "The GPU's work"
    if diff.focus is not diff:
        subject = f"The work of one rank ({rank_name(diff, diff.focus.devices[0])})"
    if not diff.observed:
        like = all(device.pairing.basis == by_step.BASIS for device in diff.devices)
        scope = "In like steps" if like else "For the same amount of work"
        compared = min(min(device.pairing.compared_shares) for device in diff.devices)
        if like and compared < MOST_WORK:
            scope += f" ({share(compared, 1)} of one run's work)"
        subject = f"{scope}, t{subject[1:]}"
    real = split.real_causes()
    if not kind:
        despite = f", though {_causes(diff.focus, real[:3])} moved" if real else ""
        small = abs(work.delta_ns) <= DRIFT * work.before_ns
        verb = "takes the same time, within noise" if small else "changes by no more than noise could explain"
        return f"{subject} {verb} ({_from_to(diff, work)}){despite}."
    against = [each for each in real if split.causes[each].delta_ns * work.delta_ns < 0]
    despite = f", and despite {_causes(diff.focus, against[:2])}" if against else ""
    through = f"mainly through {_cause(diff.focus, kind)}{despite}"
    return f"{subject} takes {_relative(work)} ({_from_to(diff, work)}), {through}."


def _causes(diff: Diff, kinds: list[str]) -> str:
    return " and ".join(_cause(diff, kind) for kind in kinds)


def _cause(diff: Diff, kind: str) -> str:
    """With its change, and the kernel that did most of it."""
    delta_ns = diff.split.causes[kind].delta_ns
    detail = duration(delta_ns, "+")
    if kind == "other-kernels":
        names = [kernel.name for kernel in diff.moved_kernels if kernel.kind == kind and kernel.delta_ns * delta_ns > 0]
        detail += f", led by {names[0]}" if names else ""
    return f"{CAUSES[kind]} ({detail})"


def _gemms(diff: Diff) -> Iterator[str]:
    changed = diff.split.causes["path-change"]
    if diff.split.main_cause(GEMM) == "shape-mix" and not all(device.pairing.same_work for device in diff.devices):
        common = ("path-change", "speed-change")
        took = _relative(diff.split.total(common)) if diff.split.main_cause(common) else "the same time, within noise"
        if common_ns := diff.split.total(common).before_ns:
            part = share(common_ns, diff.split.total(GEMM).before_ns)
            yield f"The workloads differ. The GEMMs that they share ({part} of GEMM time before) take {took}."
        else:
            yield "The workloads differ, and have no GEMM of about the same size."
    elif diff.split.main_cause(GEMM):
        gemms = diff.split.total(GEMM)
        yield f"GEMMs take {_relative(gemms)} ({_from_to(diff, gemms)})."
    if changed.before_ns and not changed.beyond_noise:
        part = share(changed.before_ns, diff.split.total(GEMM).before_ns)
        one_name = all(pair.before.launch.name == pair.after.launch.name for pair in diff.pairs if pair.path_changed)
        how = " (another tile or setting, under one kernel name)" if one_name else ""
        yield f"Shapes with {part} of GEMM time changed path{how}: {_from_to(diff, changed)}, which is within noise."


def _other_way(diff: Diff) -> Iterator[str]:
    """The largest range of M in which a change of path does the opposite of what it does in all."""
    changed = diff.split.causes["path-change"]
    opposed = [
        band
        for band in diff.m_bands
        if band.verdict != Verdict.SAME
        and band.delta_ns * changed.delta_ns < 0
        and band.before_ns >= NOTABLE_SHARE * changed.before_ns
    ]
    if opposed and changed.beyond_noise:
        band = max(opposed, key=lambda band: abs(band.delta_ns))
        where = f"{'for experts ' if is_experts(band.costliest) else ''}at M = {sizes(band.m)}"
        took = _relative(Change(band.before_ns, band.after_ns))
        yield f"The change of path {'loses' if band.delta_ns > 0 else 'wins'} {where}, where it takes {took}."


def _straggler(diff: Diff, straggler: Straggler) -> str:
    device = diff.devices[straggler.index]
    verb = "is" if straggler.run == "after" else "was"
    if straggler.by_work:
        text = f"That rank {verb} the straggler"
    else:
        text = f"One rank ({rank_name(diff, device)}) {verb} the straggler, late to launch its kernels"
    others = [each.split.causes["waiting"] for each in diff.devices if each is not device]
    if not any(each.beyond_noise for each in others):
        return f"{text}."
    waiting_ns = sum(each.delta_ns for each in others) / len(others)
    subject = "the other rank waits" if len(others) == 1 else f"each of the {count(len(others), 'other')} waits"
    return f"{text}: {subject} {duration(abs(waiting_ns))} {'more' if waiting_ns > 0 else 'less'} in collectives."


def _method(diff: Diff) -> str:
    bases = " or ".join(sorted({device.pairing.basis for device in diff.devices}))
    text = f"Compared {bases}; {share(diff.matched_share, 1)} of GEMM time has a counterpart."
    if by_step.BASIS in bases and not diff.observed:
        before, after = (min(device.pairing.compared_shares[run] for device in diff.devices) for run in (0, 1))
        text += " The schedules differ, so times marked ~ are weighted to the steps before."
        text += f" Like steps hold {share(before, 1)} of the work before, and {share(after, 1)} after."
    elif not diff.observed:
        scale = sum(device.scale for device in diff.devices) / len(diff.devices)
        how = f"scaled to the work before, by {scale:.3g} in all" if scale != 1 else "estimated"
        text += f" Times marked ~ are {how}."
    return text
