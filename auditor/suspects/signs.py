"""What one group shows by itself: a fallback's name, a tile that does not fit, or a time far from the roofline."""

from collections.abc import Iterator
from typing import NamedTuple

from auditor.model.group import Group
from auditor.model.path import UNRECOGNISED
from auditor.suspects.roofline import efficiency

VECTOR_BYTES = 16
LARGE_OUTPUT = 1 << 20
# Which sizes are the length of a row in memory, for each BLAS layout.
_LEADING = {"tn": "kn", "nn": "nk", "nt": "nm", "tt": "kmn"}


class Sign(NamedTuple):
    """Groups with equal signs make one suspect. `when` and `expect` are its rule."""

    rule: str
    reason: str
    when: str
    expect: str
    replay: tuple[str, str] = ("", "auto")  # the path to time, if not the group's own, and the one to time against


def signs(group: Group) -> Iterator[Sign]:
    """The most specific first."""
    path, (m, n, k) = group.path, group.shape.hull
    if path.family == UNRECOGNISED or not group.mean_ns:
        return
    size_bytes, reached = group.element_bytes, efficiency(group)
    if path.math == "tensor" and path.align and size_bytes and path.align * size_bytes < VECTOR_BYTES / 2:
        reason = f"{_odd_sizes(group, int(VECTOR_BYTES // size_bytes))}, so cuBLAS fell back to narrow loads."
        yield Sign("low-alignment", reason, "math == 'tensor'", "align * element_bytes >= 8", ("torch", "torch-padded"))
    if path.math == "simt" and path.family != "cublas-gemv" and path.dtype not in ("fp64", None):
        reason = f"{path.dtype} GEMMs run on the ordinary cores, not the matrix units."
        yield Sign("simt-fallback", reason, f"dtype == '{path.dtype}'", "math == 'tensor'", ("torch", "torch-tf32"))

    if path.tile_m and path.tile_n and not path.grouped and not path.family.startswith("ggml"):
        tile = f"tile_m == {path.tile_m} and tile_n == {path.tile_n}"
        poor = reached is None or reached < 0.7
        if poor and path.tile_m <= 32 and m.low >= 8 * path.tile_m and m.low * n.high >= LARGE_OUTPUT:
            name = "The swapAB tile" if path.swap_ab else "A tile"
            reason = f"{name} covers {path.tile_m} tokens at large M, so the weights are read many times over."
            yield Sign("small-tile-large-m", reason, f"m >= {8 * path.tile_m}", f"tile_m > {path.tile_m}")
        if poor and path.tile_m * path.tile_n <= 64 * 64 and m.low * n.low >= 3 * LARGE_OUTPUT and k.low >= 512:
            reason = f"A {path.tile_m}x{path.tile_n} tile is small for outputs of millions of elements."
            yield Sign("small-tile-large-output", reason, f"m * n >= {3 * LARGE_OUTPUT}", f"not ({tile})")
        for axis, side, size in (("m", path.tile_m, m), ("n", path.tile_n, n)):
            if reached is not None and poor and side >= 4 * max(size.high, 16):
                reason = f"A tile of {side} along {axis.upper()} is at least three quarters empty."
                yield Sign("oversized-tile", reason, f"{axis} <= {side // 4}", f"tile_{axis} < {side}")

    enough = max(group.rank.gpu.sms // 2, 4)
    if 0 < group.launch.workgroups < enough and group.mean_ns > 50_000 and (reached is None or reached < 0.4):
        reason = f"Fewer than {enough} workgroups run for a long time, and leave most of the GPU idle."
        yield Sign("few-workgroups", reason, "duration_us > 50", f"workgroups >= {enough}")
    if path.dtype == "fp8" and group.helpers >= 3:
        yield Sign(
            "padding-kernels", "Fills and copies pad the input before every launch.", "dtype == 'fp8'", "helpers < 3"
        )
    if group.helper_ns > group.time_ns:
        yield Sign(
            "costly-helpers",
            "Helper kernels take longer than the GEMM itself.",
            "helpers > 0",
            "helper_us <= duration_us",
        )
    if reached is not None and group.batch and reached < 0.15:
        tflops = group.work(m.high, n.high, k.high)[0] / group.mean_ns / 1e3
        floor = f"tflops >= {tflops * 0.15 / reached:.2g}"
        yield Sign("below-roofline", "These reach under 15% of the GPU's nominal roofline.", "true", floor)


def _odd_sizes(group: Group, multiple: int) -> str:
    """Name the size at fault. One weight gives one message, whichever of M, N and K it is in a backward pass."""
    sizes = {axis: getattr(group.shape.hull, axis).value for axis in _LEADING.get(group.path.layout or "", "mnk")}
    odd = {axis: size for axis, size in sizes.items() if size and size % multiple}
    if not odd:
        return f"A dimension, stride or address is not a multiple of {multiple} elements"
    return f"The dimension {max(odd.values())} is not a multiple of {multiple}"
