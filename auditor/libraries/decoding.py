"""What the libraries' decoders have in common.

A decoder reads a name once, into a cached Kernel, and then adds what each launch's geometry shows.
Whether it claims a kernel depends on the name alone.
"""

from collections.abc import Callable

from auditor.libraries.names import normalise
from auditor.model.bounds import Shape
from auditor.model.copying import changed
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel
from auditor.model.path import Path
from auditor.model.signature import Signature

UNKNOWN_TILE = "unknown-tile"  # the label of a path whose name was cut short or is laid out in an unfamiliar way
WIDEST_TILE = 1024  # the widest real tile, in aiter's FP4 assembly


def with_shape(kernel: Kernel, evidence: Shape) -> Kernel:
    """The GEMM with its shape narrowed, unless the evidence contradicts its name."""
    if kernel.gemm is None or not evidence or not evidence.sources:
        return kernel
    shape = kernel.gemm.shape.narrowed(evidence) if kernel.gemm.shape.sources else evidence
    return changed(kernel, gemm=changed(kernel.gemm, shape=shape))


def tiled(family: str, m: int, n: int, k: int) -> Path:
    """A path on matrix units that is labelled by its tile, if these sizes can be one."""
    if not all(1 <= side <= WIDEST_TILE for side in (m, n, k)):
        return Path(family, UNKNOWN_TILE, math="tensor")
    return Path(family, f"{m}x{n}x{k}", math="tensor", tile_m=m, tile_n=n, tile_k=k)


def warps_of(launch: Signature, gpu: Gpu) -> int | None:
    return (launch.threads // gpu.warp_size or None) if gpu.warp_size else None


def within_decoded_shape(
    decode: Callable[[str, Signature, Gpu], Kernel | None],
) -> Callable[[Path, Gemm, Signature, Gpu], bool]:
    """A library's `fits`, where its decoder's shape already holds all that the launch shows."""

    def fits(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> bool:
        kernel, sizes = decode(normalise(launch.name), launch, gpu), gemm.shape.exact
        return not (kernel and kernel.gemm and sizes) or kernel.gemm.shape.admits(*sizes)

    return fits
