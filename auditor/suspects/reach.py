"""The time that good kernels take over a GEMM on a given GPU, which is well above its data sheet's roofline."""

from functools import cache
from typing import NamedTuple

from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.numbers import COMMON
from auditor.model.peaks import data_sheet

BLOCK_FP8 = "block-fp8"  # rescales its sums as it goes, so it has a rate of its own


class Speeds(NamedTuple):
    launch_ns: float  # of a GEMM too small to load the GPU
    gb_per_s: float
    tflops: dict[str, float]  # by unit


# Printed by benchmarks/fit_reach.py. The NVIDIA rows are fitted to the measurements of NVIDIA's AIConfigurator
# (Apache-2.0), and the AMD rows to the times in the tuning tables of AMD's aiter (MIT).
MEASURED = {
    "A100": Speeds(7000, 1545, {"fp16": 242, "int8": 531}),
    "L40S": Speeds(4400, 723, {BLOCK_FP8: 270, "fp16": 258, "fp8": 374, "int8": 574}),
    "H100": Speeds(3700, 3018, {BLOCK_FP8: 1253, "fp16": 815, "fp8": 1207}),
    "H200": Speeds(3800, 4319, {BLOCK_FP8: 1248, "fp16": 825, "fp8": 1295, "int8": 989}),
    "B200": Speeds(3100, 6291, {BLOCK_FP8: 2647, "fp16": 1618, "fp4": 4361, "fp8": 2333}),
    "B300": Speeds(3000, 6324, {BLOCK_FP8: 3027, "fp16": 1864, "fp4": 4367, "fp8": 2724}),
    "GB200": Speeds(3200, 6515, {BLOCK_FP8: 2792, "fp16": 1827, "fp4": 4770, "fp8": 2515}),
    "GB300": Speeds(3200, 6304, {BLOCK_FP8: 3157, "fp16": 1983, "fp4": 4436, "fp8": 2774}),
    "RTX PRO 6000 Server": Speeds(4500, 1508, {BLOCK_FP8: 557, "fp16": 404, "fp4": 1224, "fp8": 713}),
    "MI300X": Speeds(5100, 2406, {BLOCK_FP8: 798}),
    "MI355X": Speeds(4100, 5475, {BLOCK_FP8: 1388, "fp16": 1399, "fp4": 4361, "fp8": 2353}),
}

# Shares of the data sheet for any other GPU or unit: from the low end of the table above, so as not to overpromise.
NVIDIA_SHARE, AMD_SHARE = 0.7, 0.5  # of arithmetic on 16 bits or more
NARROW_SHARE = 0.6  # of those, for 8 bits or fewer
NVIDIA_MEMORY_SHARE, AMD_MEMORY_SHARE = 0.75, 0.6
LAUNCH_NS = 5000

# Beside dense kernels on the H100 and H200 captures in traces/vllm.
WIDENING_COMPUTE = 0.85  # the arithmetic rate of the best kernel that widens its weights
WIDENING_LAUNCHES = 3  # its fixed cost, in launches
EXPERT_COMPUTE, EXPERT_MEMORY = 0.7, 0.9  # the rates of tuned expert kernels, which gather rows and pad tiles


@cache
def speeds(gpu: Gpu) -> Speeds | None:
    sheet = data_sheet(gpu)
    if not sheet:
        return None
    is_amd = gpu.arch.startswith("gfx")
    share, memory_share = (AMD_SHARE, AMD_MEMORY_SHARE) if is_amd else (NVIDIA_SHARE, NVIDIA_MEMORY_SHARE)
    tflops = {
        unit: rate * share * (NARROW_SHARE if unit in ("fp8", "int8", "fp4") else 1)
        for unit, rate in sheet.tflops.items()
    }
    gb_per_s = sheet.gb_per_s * memory_share
    if measured := MEASURED.get(sheet.model):
        # The MI300X's table has few large weights, and public traces of it show more bandwidth than they do.
        return Speeds(measured.launch_ns, max(measured.gb_per_s, gb_per_s), tflops | measured.tflops)
    return Speeds(LAUNCH_NS, gb_per_s, tflops)


def widens_weights(gemm: Gemm) -> bool:
    """Whether the kernel unpacks its weights before it multiplies: to 16 bits, or from a library's own format."""
    w, x = gemm.w.type, gemm.x.type
    return bool(w and (w.name not in COMMON or (x and w.bits < x.bits and x.unit == "fp16")))


def blend(compute: float, memory: float) -> float:
    """Arithmetic and traffic overlap, but not fully. Of the norms 2, 3 and 4, the measurements fit 3 best."""
    return (compute**3 + memory**3) ** (1 / 3)


class Reach(NamedTuple):
    """What good kernels reach on one kind of GEMM."""

    launch_ns: float
    gb_per_s: float
    tflops: float

    def compute_ns(self, flops: float) -> float:
        return flops / self.tflops / 1e3

    def memory_ns(self, moved_bytes: float) -> float:
        return moved_bytes / self.gb_per_s

    def time_ns(self, flops: float, moved_bytes: float) -> float:
        return self.launch_ns + blend(self.compute_ns(flops), self.memory_ns(moved_bytes))


def reach(gpu: Gpu, gemm: Gemm, unit: str | None = None) -> Reach | None:
    """On the arithmetic `unit`, which by default is the one that the GEMM's types call for."""
    found, operand = speeds(gpu), gemm.x.type or gemm.w.type
    if not found or not operand:
        return None
    launch_ns, gb_per_s, rates = found
    if not unit and widens_weights(gemm):
        launch_ns, tflops = launch_ns * WIDENING_LAUNCHES, rates["fp16"] * WIDENING_COMPUTE
    else:
        unit = unit or operand.unit
        if unit == "fp8" and gemm.w.scaling == "block" and BLOCK_FP8 in rates:
            unit = BLOCK_FP8
        tflops = rates.get(unit) or rates["fp32" if unit == "tf32" else "fp16"]
    if gemm.grouped:
        return Reach(launch_ns, gb_per_s * EXPERT_MEMORY, tflops * EXPERT_COMPUTE)
    return Reach(launch_ns, gb_per_s, tflops)
