"""The Triton GEMMs of vLLM, SGLang, Inductor and triton_kernels. Most names hold no tile."""

from auditor.libraries.library import Library
from auditor.libraries.triton_gemms import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode)
