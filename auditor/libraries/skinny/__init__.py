"""vLLM's ROCm kernels for a handful of tokens."""

from auditor.libraries.skinny import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
