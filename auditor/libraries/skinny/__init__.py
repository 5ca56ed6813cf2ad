"""vLLM's ROCm kernels for a handful of tokens."""

from auditor.libraries.library import Library
from auditor.libraries.skinny import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
