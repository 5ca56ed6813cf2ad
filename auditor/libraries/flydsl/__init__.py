"""The kernels that aiter writes in FlyDSL."""

from auditor.libraries.flydsl import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode)
