"""GEMMs written in CUTLASS's Python DSL, as FlashInfer's newer ones are."""

from auditor.libraries.cute_dsl import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode)
