"""The most that a GPU can do, by its data sheet."""

from dataclasses import dataclass

from auditor.model.gpu import Gpu


@dataclass(frozen=True)
class Peak:
    tflops: dict[str, float]  # dense, by NumberType.unit; a unit that the GPU lacks is absent
    gb_per_s: float
    cache_bytes: int  # of the last level


def peak(gpu: Gpu) -> Peak | None:
    """Rates that no launch on this GPU exceeds. None for a GPU that is not known."""
    if "H100" in gpu.name or "H200" in gpu.name:
        return Peak({"fp16": 989, "fp8": 1979, "int8": 1979}, 4800 if "H200" in gpu.name else 3350, 60 << 20)
    return None
