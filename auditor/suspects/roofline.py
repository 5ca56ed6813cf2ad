"""The least time that a GPU could take over a GEMM. The figures are nominal, so only large gaps mean anything."""

from auditor.model.gpu import Gpu
from auditor.model.group import Group

# The largest part of each architecture: dense 16-bit TFLOP/s, GB/s, and the SMs that those are scaled by.
_PEAKS = {
    "sm70": (125, 900, 80),
    "sm75": (65, 320, 40),
    "sm80": (312, 2039, 108),
    "sm86": (150, 768, 84),
    "sm89": (165, 1008, 128),
    "sm90": (989, 3350, 132),
    "sm100": (2250, 8000, 148),
    "sm103": (2250, 8000, 148),
    "sm120": (250, 1792, 188),
    "sm121": (100, 273, 48),
    "gfx90a": (181, 1600, 104),
    "gfx90x": (181, 1600, 104),
    "gfx942": (1307, 5300, 304),
    "gfx950": (2300, 8000, 256),
    "gfx1100": (123, 960, 96),
    "gfx1151": (59, 256, 40),
    "gfx1201": (191, 640, 64),
}
_MODEST = (50, 250, 0)  # for any other GPU, so that only the plainest cases stand out
_RATE = {"fp8": 2, "int8": 2, "fp4": 2, "tf32": 0.5, "fp32": 1 / 16, "fp64": 1 / 64}
LAUNCH_NS = 3000


def _peak(gpu: Gpu) -> tuple[float, float]:
    if "H20" in gpu.name.split():
        return 148, 4000
    tflops, gb_per_s, sms = _PEAKS.get(gpu.arch, _MODEST)
    part = min(gpu.sms / sms, 1) if gpu.sms and sms else 1
    return tflops * part, gb_per_s * part


def efficiency(group: Group) -> float | None:
    """The most of the roofline that these launches can have reached, if their size is bounded."""
    if not all(bounds.bounded for bounds in group.shape.hull) or group.path.grouped or not group.mean_ns:
        return None
    tflops, gb_per_s = _peak(group.rank.gpu)
    rate = tflops * 1e3 * _RATE.get(group.path.dtype or "", 1)
    works = (group.work(box.m.high, box.n.high, box.k.high) for box in group.shape.boxes)
    return (max(max(flops / rate, moved_bytes / gb_per_s) for flops, moved_bytes in works) + LAUNCH_NS) / group.mean_ns
