"""Tensile, inside hipBLASLt and rocBLAS. It is column-major: in `MT{a}x{b}x{c}`, a covers N and b covers M."""

from auditor.libraries.library import Library
from auditor.libraries.tensile import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode, blas=True)
