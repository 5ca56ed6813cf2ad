"""llama.cpp's kernels, on NVIDIA and AMD."""

from auditor.libraries.ggml import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits, number_types=kernels.NUMBER_TYPES)
