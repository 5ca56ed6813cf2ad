"""Tensile, inside hipBLASLt and rocBLAS."""

from auditor.libraries.tensile import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits, blas=True)
