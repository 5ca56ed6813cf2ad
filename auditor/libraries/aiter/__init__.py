"""AMD's aiter: its Triton and Gluon kernels, whose names list their settings, and its assembly and HIP kernels."""

from auditor.libraries.aiter import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
