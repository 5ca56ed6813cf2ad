"""The most that a GPU can do: a bound that holds at any clock, and the figures of its data sheet.

All rates are dense, and from the vendors' data sheets and architecture papers.
"""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from auditor.model.gpu import Gpu

MIB = 1 << 20
MEMORY_OVERCLOCK = 1.15  # cards with GDDR memory are sold and run above the reference clock


@dataclass(frozen=True)
class Peak:
    tflops: dict[str, float]  # dense, by NumberType.unit; a unit that the GPU lacks is absent
    gb_per_s: float
    cache_bytes: int  # of the last level
    model: str = ""  # whose data sheet this is

    def most_tflops(self, unit: str | None) -> float:
        """The fastest that operands of this unit can be multiplied, by whichever units a library may use."""
        if unit is None:
            return max(self.tflops.values())
        if unit == "int8":  # 4-bit integers, which some GPUs multiply at twice the rate, have this unit too
            return 2 * max(self.tflops.get(each, 0) for each in ("int8", "fp8", "fp16"))
        # Libraries emulate wide types on narrow units, and widen narrow types for which a GPU has no unit.
        others = ("fp16", "fp8", "int8") if unit == "fp4" else ("fp16",)
        return max(self.tflops.get(each, 0) for each in (unit, *others))


class _Architecture(NamedTuple):
    """The best of any of its parts. An AMD compute unit counts as an SM."""

    flops_per_clock: dict[str, int]  # of one SM
    sms: int
    ghz: float
    gb_per_s: float
    cache_mib: int


_AMPERE = {"fp64": 4, "fp32": 256, "tf32": 512, "fp16": 1024, "int8": 2048}
_ADA = _AMPERE | {"fp8": 2048}
_HOPPER = {"fp64": 256, "fp32": 256, "tf32": 2048, "fp16": 4096, "fp8": 8192, "int8": 8192}
_BLACKWELL = {"fp64": 128, "fp32": 256, "tf32": 4096, "fp16": 8192, "fp8": 16384, "int8": 16384, "fp4": 32768}
_CDNA2 = {"fp64": 256, "fp32": 256, "fp16": 1024, "int8": 1024}
_RDNA3 = {"fp64": 8, "fp32": 256, "fp16": 512, "int8": 512}
_RDNA4 = _RDNA3 | {"fp16": 1024, "fp8": 2048, "int8": 2048}
_ARCHITECTURES = {
    "sm70": _Architecture({"fp64": 64, "fp32": 128, "fp16": 1024, "int8": 512}, 80, 1.95, 1134, 6),
    "sm75": _Architecture({"fp64": 4, "fp32": 128, "fp16": 1024, "int8": 2048}, 72, 2.15, 672, 6),
    "sm80": _Architecture({"fp64": 128, "fp32": 128, "tf32": 1024, "fp16": 2048, "int8": 4096}, 124, 1.44, 2450, 48),
    "sm86": _Architecture(_AMPERE, 84, 2.2, 1008, 6),
    "sm89": _Architecture(_ADA, 142, 3.15, 1008, 96),
    "sm90": _Architecture(_HOPPER, 132, 1.98, 4920, 60),
    "sm100": _Architecture(_BLACKWELL, 152, 2.1, 8200, 130),
    "sm103": _Architecture(_BLACKWELL | {"fp64": 4, "int8": 576, "fp4": 49152}, 160, 2.1, 8200, 130),
    "sm120": _Architecture(_ADA | {"fp4": 4096}, 188, 3.3, 1792, 128),
    "sm121": _Architecture(_ADA | {"fp4": 4096}, 48, 3.0, 273, 24),
    "gfx908": _Architecture(_CDNA2 | {"fp64": 64}, 120, 1.51, 1229, 8),
    "gfx90a": _Architecture(_CDNA2, 110, 1.7, 1638, 8),
    "gfx942": _Architecture(_CDNA2 | {"tf32": 1024, "fp16": 2048, "fp8": 4096, "int8": 4096}, 304, 2.1, 6150, 256),
    "gfx950": _Architecture(
        {"fp64": 128, "fp32": 256, "fp16": 4096, "fp8": 8192, "int8": 8192, "fp4": 16384}, 256, 2.4, 8200, 256
    ),
    "gfx1100": _Architecture(_RDNA3, 96, 3.2, 960, 96),
    "gfx1101": _Architecture(_RDNA3, 60, 3.0, 624, 64),
    "gfx1102": _Architecture(_RDNA3, 32, 3.0, 288, 32),
    "gfx1151": _Architecture(_RDNA3, 40, 3.0, 273, 32),
    "gfx1200": _Architecture(_RDNA4, 32, 3.5, 320, 32),
    "gfx1201": _Architecture(_RDNA4, 64, 3.5, 640, 64),
}


class _Model(NamedTuple):
    name: str  # each of its words is in the name that the driver gives
    arch: str
    sms: int
    tflops: float  # of 16-bit operands, summed in FP32; GeForce parts do that at half rate
    gb_per_s: float
    fp32_tflops: float = 0  # of a part whose matrix units are held below its architecture's rate


# The first that fits a name is taken. An MI250 is one of its two dies, as the driver shows it.
_MODELS = (
    _Model("V100", "sm70", 80, 112, 900),
    _Model("T4", "sm75", 40, 65, 320),
    _Model("RTX 2080 Ti", "sm75", 68, 54, 616, 13),
    _Model("A100 40GB", "sm80", 108, 312, 1555),
    _Model("A100 PCIe", "sm80", 108, 312, 1935),
    _Model("A100", "sm80", 108, 312, 2039),
    _Model("A30", "sm80", 56, 165, 933),
    _Model("A10", "sm86", 72, 125, 600),
    _Model("A10G", "sm86", 80, 70, 600, 35),
    _Model("A40", "sm86", 84, 150, 696),
    _Model("RTX A6000", "sm86", 84, 155, 768),
    _Model("RTX 3090", "sm86", 82, 71, 936, 36),
    _Model("L4", "sm89", 58, 121, 300),
    _Model("L20", "sm89", 92, 119, 864, 60),
    _Model("L40", "sm89", 142, 181, 864, 90),
    _Model("L40S", "sm89", 142, 362, 864),
    _Model("RTX 6000 Ada", "sm89", 142, 364, 960),
    _Model("RTX 4090", "sm89", 128, 165, 1008, 83),
    _Model("RTX 4080", "sm89", 76, 97, 717, 49),
    _Model("H20 3e", "sm90", 78, 148, 4800, 39),
    _Model("H20", "sm90", 78, 148, 4000, 39),
    _Model("H100 PCIe", "sm90", 114, 756, 2000),
    _Model("H800 PCIe", "sm90", 114, 756, 2000),
    _Model("H100 NVL", "sm90", 132, 835, 3900),
    _Model("H100", "sm90", 132, 989, 3350),
    _Model("H800", "sm90", 132, 989, 3350),
    _Model("H200 NVL", "sm90", 132, 835, 4800),
    _Model("H200", "sm90", 132, 989, 4800),
    _Model("GH200", "sm90", 132, 989, 4000),
    _Model("B200", "sm100", 148, 2250, 7700),
    _Model("GB200", "sm100", 152, 2500, 8000),
    _Model("B300", "sm103", 148, 2250, 7750),
    _Model("GB300", "sm103", 152, 2500, 8000),
    _Model("RTX PRO 6000 Server", "sm120", 188, 468, 1597),
    _Model("RTX PRO 6000 Max Q", "sm120", 188, 439, 1792),
    _Model("RTX PRO 6000", "sm120", 188, 504, 1792),
    _Model("RTX 5090", "sm120", 170, 210, 1792, 105),
    _Model("RTX 5080", "sm120", 84, 113, 960, 56),
    _Model("GB10", "sm121", 48, 125, 273),
    _Model("MI100", "gfx908", 120, 185, 1229),
    _Model("MI210", "gfx90a", 104, 181, 1638),
    _Model("MI250X", "gfx90a", 110, 191, 1638),
    _Model("MI250", "gfx90a", 104, 181, 1638),
    _Model("MI300A", "gfx942", 228, 981, 5300),
    _Model("MI300X", "gfx942", 304, 1307, 5300),
    _Model("MI325X", "gfx942", 304, 1307, 6000),
    _Model("MI350X", "gfx950", 256, 2307, 8000),
    _Model("MI355X", "gfx950", 256, 2517, 8000),
    _Model("RX 7900 XTX", "gfx1100", 96, 123, 960),
    _Model("RX 7900 XT", "gfx1100", 84, 103, 800),
    _Model("W7900", "gfx1100", 96, 123, 864),
    _Model("RX 7800 XT", "gfx1101", 60, 75, 624),
    _Model("RX 7600", "gfx1102", 32, 43, 288),
    _Model("8060S", "gfx1151", 40, 59, 256),
    _Model("RX 9060 XT", "gfx1200", 32, 103, 320),
    _Model("R9700", "gfx1201", 64, 191, 640),
    _Model("RX 9070 XT", "gfx1201", 64, 195, 640),
)


@cache
def peak(gpu: Gpu) -> Peak | None:
    """Rates that no launch on this GPU exceeds, at its highest clock. None for a GPU that is not known.

    Operands that stay in the cache can be read faster than `gb_per_s`.
    """
    model = _named(gpu)
    candidates = [_ARCHITECTURES[arch] for arch in ([model.arch] if model else _architectures(gpu))]
    if not candidates:
        return None
    tflops: dict[str, float] = {}
    for each in candidates:
        # HIP counts an RDNA part's compute units in pairs, so a trace's count of them bounds nothing.
        counted = gpu.sms if not gpu.arch.startswith("gfx1") else 0
        for unit, flops in each.flops_per_clock.items():
            tflops[unit] = max(tflops.get(unit, 0), flops * (counted or each.sms) * each.ghz / 1e3)
    gb_per_s = max(each.gb_per_s for each in candidates) * MEMORY_OVERCLOCK
    return Peak(tflops, gb_per_s, max(each.cache_mib for each in candidates) * MIB)


@cache
def data_sheet(gpu: Gpu) -> Peak | None:
    """The rates that the vendor states. For a vague name, those of the slowest model that the GPU could be."""
    model = _named(gpu) or _slowest_alike(gpu)
    if not model:
        return None
    architecture = _ARCHITECTURES[model.arch]
    # A partition of a GPU, or a smaller part than any listed, has its share of the arithmetic and of the memory.
    part = min(gpu.sms / model.sms, 1) if gpu.sms and not model.arch.startswith("gfx1") else 1
    per_clock = architecture.flops_per_clock
    tflops = {unit: part * model.tflops * flops / per_clock["fp16"] for unit, flops in per_clock.items()}
    if model.fp32_tflops:
        tflops["fp32"] = part * model.fp32_tflops
    return Peak(tflops, part * model.gb_per_s, architecture.cache_mib * MIB, model.name)


def _words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", name.lower()))


def _named(gpu: Gpu) -> _Model | None:
    """A laptop part borrows the name of a larger desktop one."""
    words = _words(gpu.name)
    return None if "laptop" in words else next((model for model in _MODELS if _words(model.name) <= words), None)


def _architectures(gpu: Gpu) -> list[str]:
    """PyTorch's profiler leaves out the last digit of an AMD architecture, which then reads `gfx90x`."""
    if gpu.arch.endswith("x"):
        return [arch for arch in _ARCHITECTURES if arch[:-1] == gpu.arch[:-1]]
    return [gpu.arch] if gpu.arch in _ARCHITECTURES else []


def _slowest_alike(gpu: Gpu) -> _Model | None:
    alike = [model for model in _MODELS if model.arch in _architectures(gpu)]
    same_size = [model for model in alike if model.sms == gpu.sms]
    return min(same_size or alike, key=lambda model: model.tflops * model.gb_per_s, default=None)
