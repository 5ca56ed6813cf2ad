"""A GEMM on the ordinary cores of a GPU whose matrix units could take it."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.model.peaks import data_sheet
from auditor.suspects.rates import DECODE_ROWS, Rates, work_at
from auditor.suspects.reach import reach, widens_weights
from auditor.suspects.sign import Sign

MIN_GAIN = 1.5  # GeForce parts run TF32 no faster than FP32
USUAL_SPEEDUP = 2  # a cautious figure where sizes are unknown, since small GEMMs gain less than the units' ratio
_FP32_REMEDY = Remedy(
    "Use 16-bit operands, or allow TF32 if the GPU has it and 10 bits of mantissa will do.",
    pytorch="call torch.set_float32_matmul_precision('high').",
)
_REMEDY = Remedy("Pad the sizes to multiples of 8, and check that nothing turns the matrix units off.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        weights, m = group.gemm.w.type, group.shape.hull.m
        if group.path.math != "simt" or not weights or weights.unit not in ("fp32", "fp16"):
            continue
        if m.high <= DECODE_ROWS or not (group.path.tile_m or m.low > DECODE_ROWS) or widens_weights(group.gemm):
            continue  # a matrix-vector product is bound by memory on any unit
        unit, sheet = "tf32" if weights.unit == "fp32" else "fp16", data_sheet(group.rank.gpu)
        if not sheet or sheet.tflops.get(unit, 0) >= MIN_GAIN * sheet.tflops["fp32"]:
            yield Sign(
                "simt-fallback",
                group,
                f"{weights} GEMMs run on the ordinary cores, not the matrix units.",
                _FP32_REMEDY if unit == "tf32" else _REMEDY,
                max(group.mean_ns - _on_matrix_units_ns(group, unit), 0),
                when=f"dtype == '{weights}'",
                expect="math == 'tensor'",
                variant=weights.name,
                replay=("torch", "torch-tf32"),
            )


def _on_matrix_units_ns(group: Group, unit: str) -> float:
    best, sizes = reach(group.rank.gpu, group.gemm, unit), group.shape.exact
    if not best or not sizes:
        return group.mean_ns / USUAL_SPEEDUP
    work = work_at(group, *sizes)
    return best.time_ns(work.flops, work.moved_bytes or 0)
