"""The Triton GEMMs of vLLM, SGLang, Inductor and triton_kernels."""

from auditor.libraries.library import Library
from auditor.libraries.triton_gemms import kernels, tiles

LIBRARY = Library(kernels.FAMILIES, kernels.decode, tiles.fits, tiles.settle)
