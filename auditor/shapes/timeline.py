"""Divides one GPU's wall time among its kernels. Kernels that overlap share the time equally, so it counts once."""

from dataclasses import dataclass, field

import numpy as np

from auditor.columns import Column
from auditor.model.kernel import Role
from auditor.model.signature import Signature
from auditor.shapes.rows import KernelRows

KINDS = {
    "attention": (Role.ATTENTION, Role.RECURRENT),
    "communication": (Role.COMMUNICATION,),
    "quantisation": (Role.QUANTISE,),
}


@dataclass
class Timeline:
    """The GEMMs' time and the rest add up to the span."""

    span_ns: int
    rest_ns: dict[str, float]  # by kind, with idle time
    gemm_ns: Column  # of each GEMM launch with its helpers, in time order
    gemm_group: Column
    others: dict[Signature, int] = field(default_factory=dict)  # launches of the kernels that are no GEMM's


def shares(start_ns: Column, duration_ns: Column) -> Column:
    end_ns = start_ns + duration_ns
    if (start_ns[1:] >= end_ns[:-1]).all():
        return duration_ns.astype(np.float64)
    edges = np.concatenate([start_ns, end_ns])
    order = np.argsort(edges, kind="stable")
    running = np.cumsum(np.where(order < len(start_ns), 1, -1), dtype=np.int32)[:-1]
    earned = np.zeros(len(edges))
    earned[order[1:]] = np.cumsum(np.diff(edges[order]) / np.maximum(running, 1))
    return earned[len(start_ns) :] - earned[: len(start_ns)]


def attribute(rows: KernelRows) -> Timeline:
    start_ns, duration_ns, role, hidden = rows.start_ns, rows.duration_ns, rows.role, rows.hidden
    gemms, helpers, owners, group = rows.gemms, rows.helpers, rows.owners, rows.group
    starts = np.concatenate([start_ns, hidden["start_ns"]])
    durations = np.concatenate([duration_ns, hidden["duration_ns"].clip(lower=0)])
    span_ns = int((starts + durations).max() - starts.min())
    share_ns = shares(starts, durations)
    own_ns = share_ns[: len(start_ns)]
    gemm_ns = own_ns[gemms] + np.bincount(owners, own_ns[helpers], len(gemms))
    by_role = np.bincount(role, own_ns, len(Role))
    rest_ns = {kind: float(by_role[list(roles)].sum()) for kind, roles in KINDS.items()}
    rest_ns["other-kernels"] = float(own_ns.sum() - gemm_ns.sum() - sum(rest_ns.values()))
    rest_ns["hidden-graphs"] = float(share_ns[len(start_ns) :].sum())
    rest_ns["idle"] = float(span_ns - share_ns.sum())
    order = np.argsort(start_ns[gemms], kind="stable")
    counts = np.bincount(np.delete(rows.signature, np.concatenate([gemms, helpers])))
    others = {rows.signatures[code]: int(counts[code]) for code in np.flatnonzero(counts)}
    return Timeline(span_ns, rest_ns, gemm_ns[order], group[order], others)
