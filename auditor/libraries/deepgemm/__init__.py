"""DeepGEMM, which compiles N and K into each kernel."""

from auditor.libraries.deepgemm import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode)
