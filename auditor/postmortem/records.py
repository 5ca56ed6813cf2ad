"""A post-mortem as plain records, for JSON and DataFrames."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from auditor.model.bounds import Box
from auditor.postmortem.bands import Band, is_experts, site_name
from auditor.postmortem.device import DeviceDiff
from auditor.postmortem.gate import Gate
from auditor.postmortem.others import MovedKernel
from auditor.postmortem.pairs import Pair, timeline_of
from auditor.postmortem.phases import PhaseDiff, StepTimes
from auditor.postmortem.split import BUSY, GEMM, WORK, Change, Split

if TYPE_CHECKING:
    from auditor.postmortem.diff import Diff

SCHEMA = 1
Record = dict[str, Any]


def of_diff(diff: "Diff") -> Record:
    straggler = None
    if found := diff.straggler:
        device = diff.devices[found.index]
        rank = device.after.rank if found.run == "after" else device.before.rank
        straggler = {"rank": str(rank), "index": found.index, "run": found.run, "by_work": found.by_work}
    return {
        "schema": SCHEMA,
        "before": diff.before,
        "after": diff.after,
        "comparable": diff.comparable,
        "observed": diff.observed,
        "matched_share": diff.matched_share,
        **_totals(diff.split),
        "main_cause": diff.focus.split.main_cause(),
        "causes": of_causes(diff.split),
        "idle": [{"kind": kind} | _times(change) for kind, change in diff.split.idle.items()],
        "gate": _gate(diff.gate) if diff.gate else None,
        "straggler": straggler,
        "devices": [_device(device) for device in diff.devices],
        "by_m": [_band(band) for band in diff.focus.m_bands],
        "kernels": [_kernel(kernel) for kernel in diff.focus.moved_kernels],
        "shapes": of_pairs(diff.pairs),
        "bits": [asdict(each) for each in diff.bits],
        "notes": diff.refusals + diff.gaps + diff.notes,
    }


def of_causes(split: Split) -> list[Record]:
    """The largest first."""
    causes = [
        {"kind": kind} | _times(change) | {"noise_ns": round(change.noise_ns), "beyond_noise": change.beyond_noise}
        for kind, change in split.causes.items()
    ]
    return sorted(causes, key=lambda cause: -abs(cause["delta_ns"]))


def of_pairs(pairs: list[Pair]) -> list[Record]:
    """The largest change first."""
    ranks = {rank: str(rank) for rank in {pair.before.rank for pair in pairs}}
    return [
        {
            **_bounds(pair.sizes),
            "kind": "path-change" if pair.path_changed else "speed-change",
            "site": site_name(pair) or None,
            "dtype": pair.before.gemm.dtype,
            "dtype_after": pair.after.gemm.dtype,
            "path_before": pair.before.path.label,
            "path_after": pair.after.path.label,
            "launches": pair.launches,
            **_times(pair),
            "basis": str(pair.basis),
            "rank": ranks[pair.before.rank],
        }
        for pair in sorted(pairs, key=lambda pair: -abs(pair.delta_ns))
    ]


def _totals(split: Split) -> Record:
    return {
        "before_ns": round(split.total().before_ns),
        "gap_ns": split.gap_ns(),
        "busy_before_ns": round(split.total(BUSY).before_ns),
        "busy_gap_ns": split.gap_ns(BUSY),
        "work_gap_ns": split.gap_ns(WORK),
        "gemm_before_ns": round(split.total(GEMM).before_ns),
        "gemm_gap_ns": split.gap_ns(GEMM),
    }


def _times(each: Change | Pair | Band | MovedKernel) -> Record:
    return {"delta_ns": round(each.delta_ns), "before_ns": round(each.before_ns), "after_ns": round(each.after_ns)}


def _bounds(sizes: Box) -> Record:
    """m_min to k_max, with None for a bound that says nothing."""
    fields = {}
    for (low, high), bounds in zip((("m_min", "m_max"), ("n_min", "n_max"), ("k_min", "k_max")), sizes, strict=True):
        fields[low] = bounds.low if bounds.low > 1 or bounds.bounded else None
        fields[high] = bounds.high if bounds.bounded else None
    return fields


def _device(device: DeviceDiff) -> Record:
    return {
        "before": str(device.before.rank),
        "after": str(device.after.rank),
        "basis": device.pairing.basis,
        "scale": device.scale,
        "matched_share": device.pairing.matched_share,
        "compared_share_before": device.pairing.compared_shares[0],
        "compared_share_after": device.pairing.compared_shares[1],
        "warm_up_before_ns": timeline_of(device.before).warm_up_ns,
        "warm_up_after_ns": timeline_of(device.after).warm_up_ns,
        **_totals(device.split),
        "causes": of_causes(device.split),
        "phases": [_phase(each) for each in device.phases],
    }


def _phase(each: PhaseDiff) -> Record:
    return {
        "phase": str(each.phase) or None,
        "before": _step_times(each.before) if each.before else None,
        "after": _step_times(each.after) if each.after else None,
        "speedup": each.speedup._asdict() if each.speedup else None,
    }


def _step_times(times: StepTimes) -> Record:
    return asdict(times) | {
        "step_busy_ns": times.step_busy_ns._asdict(),
        "step_wall_ns": times.step_wall_ns._asdict(),
        "tokens_per_busy_s": times.tokens_per_s(times.busy_ns),
        "tokens_per_s": times.tokens_per_s(times.wall_ns),
    }


def _band(band: Band) -> Record:
    pair = band.costliest
    return {
        "family_before": pair.before.path.family,
        "family_after": pair.after.path.family,
        "experts": is_experts(pair),
        "m_min": band.m.low,
        "m_max": band.m.high,
        **_times(band),
        "speedup": band.speedup,
        "verdict": str(band.verdict),
    }


def _kernel(kernel: MovedKernel) -> Record:
    return asdict(kernel) | _times(kernel)


def _gate(gate: Gate) -> Record:
    return {
        "measure": str(gate.measure),
        "limit_percent": gate.limit_percent,
        "percent": gate.percent,
        "rank": str(gate.worst.after.rank),
        "exit_status": gate.exit_status,
    }
