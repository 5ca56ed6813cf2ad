"""CUTLASS kernels as vLLM, SGLang and others instantiate them. Those inside cuBLAS are in `cublas`."""

from auditor.libraries.cutlass import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits, prefixes={kernels.BLOCKWISE: ""})
