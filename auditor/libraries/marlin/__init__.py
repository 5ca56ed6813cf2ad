"""Marlin, vLLM's kernel for quantised weights."""

from auditor.libraries.marlin import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
