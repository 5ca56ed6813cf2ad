"""llama.cpp's kernels, on NVIDIA and AMD."""

from auditor.libraries.ggml import kernels
from auditor.libraries.library import Library

PREFIXES = {family: family.split("-")[1] for family in kernels.FAMILIES}
LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits, prefixes=PREFIXES, number_types=kernels.NUMBER_TYPES)
