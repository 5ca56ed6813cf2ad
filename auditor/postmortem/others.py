"""Names the kernels, other than GEMMs, whose time moved."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from auditor.columns import Column, distinct
from auditor.libraries.names import CACHED_NAMES, identifier, normalise
from auditor.postmortem.noise import DRIFT
from auditor.postmortem.split import KERNEL_PARTS
from auditor.shapes.timeline import OtherTimes

LEAST_SHARE = 0.005  # of the GPU's work; a smaller change would not show in a percentage
_KINDS = {int(part): kind for kind, part in KERNEL_PARTS.items()}
_WRAPPER = re.compile(r"\w*elementwise_kernel\w*|reduce_kernel|device_kernel|[kK]ernel\d?|kentry")
# In a wrapper's template arguments, the first long name that is no namespace, adaptor or type says what it computes.
_PAYLOAD = re.compile(r"\b(?!gpu_kernel|enable_|anonymous|unsigned|BFloat|\w*naryFunctor|ReduceOp)\w{7,}\b(?!::)")


@dataclass
class MovedKernel:
    name: str
    kind: str  # its cause
    before_ns: float = 0
    after_ns: float = 0
    before_launches: float = 0
    after_launches: float = 0

    @property
    def delta_ns(self) -> float:
        return self.after_ns - self.before_ns


@lru_cache(CACHED_NAMES)
def short_name(name: str) -> str:
    """Without namespaces and arguments, so that one kernel has one name in two builds."""
    name = normalise(name)
    function = identifier(name)
    if _WRAPPER.fullmatch(function) and (payload := _PAYLOAD.search(name.partition(f"{function}<")[2])):
        return payload[0]
    return re.sub(r"^(triton_\w+)_\d+$", r"\1", function)  # Inductor numbers its kernels in order


def moved_kernels(sides: Iterable[tuple[OtherTimes, Column, OtherTimes, Column]], work_ns: float) -> list[MovedKernel]:
    """Means over the GPUs, the largest change first. Each GPU gives its kernels and their weights, before and after."""
    gpus = list(sides)
    kernels: dict[tuple[str, str], MovedKernel] = {}
    for ours, our_weights, theirs, their_weights in gpus:
        for key, (launches, time_ns) in _by_name(ours, our_weights / len(gpus)).items():
            kernel = kernels.setdefault(key, MovedKernel(*key))
            kernel.before_launches += launches
            kernel.before_ns += time_ns
        for key, (launches, time_ns) in _by_name(theirs, their_weights / len(gpus)).items():
            kernel = kernels.setdefault(key, MovedKernel(*key))
            kernel.after_launches += launches
            kernel.after_ns += time_ns
    moved = [k for k in kernels.values() if abs(k.delta_ns) > max(LEAST_SHARE * work_ns, DRIFT * k.before_ns)]
    return _without_renamed(sorted(moved, key=lambda kernel: -abs(kernel.delta_ns)))


def _without_renamed(moved: list[MovedKernel]) -> list[MovedKernel]:
    """A compiler names a kernel after its neighbours too. One that goes as its equal comes has not moved."""
    kept = list(moved)
    for gone in (kernel for kernel in moved if not kernel.after_launches):
        for new in (kernel for kernel in kept if not kernel.before_launches and kernel.kind == gone.kind):
            as_often = math.isclose(gone.before_launches, new.after_launches, rel_tol=DRIFT)
            if as_often and math.isclose(gone.before_ns, new.after_ns, rel_tol=DRIFT):
                kept = [kernel for kernel in kept if kernel is not gone and kernel is not new]
                break
    return kept


def _by_name(others: OtherTimes, weights: Column) -> dict[tuple[str, str], list[float]]:
    """Launches and time, by short name and cause."""
    codes, examples = distinct(others.name, others.part)
    launches, times_ns = (np.bincount(codes, weights[others.kind] * each) for each in (others.launches, others.time_ns))
    totals: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0, 0])
    for row, count, time_ns in zip(examples.tolist(), launches.tolist(), times_ns.tolist(), strict=True):
        total = totals[short_name(others.names[others.name[row]]), _KINDS[others.part[row]]]
        total[0] += count
        total[1] += time_ns
    return totals
