"""Tensile, inside hipBLASLt and rocBLAS."""

from auditor.libraries.library import Library
from auditor.libraries.tensile import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits, prefixes={"tensile": ""}, blas=True)
