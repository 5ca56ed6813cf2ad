"""Marlin, vLLM's kernel for quantised weights."""

from auditor.libraries.library import Library
from auditor.libraries.marlin import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
