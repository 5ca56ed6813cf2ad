"""A weight-only kernel on a compute-bound problem, where small weights no longer save time."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy, outclassed
from auditor.model.group import Group
from auditor.model.peaks import data_sheet
from auditor.suspects.experts import rows_per_expert
from auditor.suspects.rates import Rates
from auditor.suspects.reach import blend, reach, widens_weights
from auditor.suspects.sign import Sign, saved_ns

# FP8 and FP4 units are two and four times as fast as 16-bit ones, less the time to quantise the input.
# vllm#31085 reports 1.8 for FP4 experts.
NATIVE_SPEEDUP = {"fp8": 1.5, "fp4": 1.8}
REMEDY = Remedy("Choose a backend that is built for this GPU's matrix units, or a checkpoint whose type they take.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        if widens_weights(group.gemm) and (sign := _sign(group, rates)):
            yield sign


def _sign(group: Group, rates: Rates) -> Sign | None:
    gemm, gpu = group.gemm, group.rank.gpu
    best, sheet, known = reach(gpu, gemm), data_sheet(gpu), outclassed(group)
    if not best or not sheet or not gemm.w.type or not gemm.x.type or gemm.x.type.unit != "fp16":
        return None
    unit = gemm.w.type.unit
    native = NATIVE_SPEEDUP.get(unit, 1) if unit in sheet.tflops else 1
    handicap = known.speedup if known else 1
    if native * handicap == 1:
        return None

    # At this many rows, the kernel's arithmetic takes as long as reading its weights, whatever N and K are.
    ridge = best.memory_ns(gemm.w.type.size_bytes) / best.compute_ns(2 * handicap)
    rows = rows_per_expert(group).low if gemm.grouped else group.shape.hull.m.low
    if rows <= ridge:
        return None
    if native > 1:
        cause = f"The kernel widens {gemm.w.type} weights to {gemm.x.type}, though this GPU has {unit} units."
        saved = _gain_ns(group, rows / ridge, native * handicap)
    else:
        assert known
        cause = known.why
        saved = saved_ns(group, rates, group.mean_ns / (group.mean_ns - _gain_ns(group, rows / ridge, handicap)))
    where = "rows an expert" if gemm.grouped else "tokens"
    return Sign(
        "weight-only-large-m",
        group,
        f"Above about {ridge:.0f} {where}, these GEMMs are bound by arithmetic, not by reading weights. {cause}",
        REMEDY,
        saved,
        when=f"m > {ridge:.0f}",
        expect="" if gemm.grouped else f"family != '{group.path.family}'",
    )


def _gain_ns(group: Group, compute_over_memory: float, speedup: float) -> float:
    """What a launch gains from faster arithmetic, with its traffic as it is."""
    return group.mean_ns * (1 - blend(compute_over_memory / speedup, 1) / blend(compute_over_memory, 1))
