"""AMD's Composable Kernel and ck_tile."""

from auditor.libraries.composable_kernel import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
