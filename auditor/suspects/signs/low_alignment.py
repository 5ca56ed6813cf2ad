"""A size that is not a multiple of 16 bytes forces a kernel with narrow loads."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign, saved_ns

VECTOR_BYTES = 16
USUAL_SPEEDUP = 2  # of a padded vocabulary, in pegainfer#1046
# Which sizes are the length of a row in memory, for each BLAS layout.
_LEADING = {"tn": "kn", "nn": "nk", "nt": "nm", "tt": "kmn"}


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        path, weights = group.path, group.gemm.w.type
        if path.math == "tensor" and path.align and weights and path.align * weights.size_bytes < VECTOR_BYTES / 2:
            multiple = int(VECTOR_BYTES // weights.size_bytes)
            fault = _odd_size(group, multiple)
            yield Sign(
                "low-alignment",
                group,
                f"{fault}, so the library fell back to narrow loads.",
                Remedy(f"Pad it to a multiple of {multiple}."),
                saved_ns(group, rates, USUAL_SPEEDUP),
                when="math == 'tensor'",
                expect="align * element_bytes >= 8",
                variant=fault,
                replay=("torch", "torch-padded"),
            )


def _odd_size(group: Group, multiple: int) -> str:
    """Name the size at fault. One weight gives one message, whichever of M, N and K it is in a backward pass."""
    sizes = [getattr(group.shape.hull, axis).value for axis in _LEADING.get(group.gemm.layout or "", "mnk")]
    odd = [size for size in sizes if size and size % multiple]
    if not odd:
        return f"A dimension, stride or address is not a multiple of {multiple} elements"
    return f"The dimension {max(odd)} is not a multiple of {multiple}"
