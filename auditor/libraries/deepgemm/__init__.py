"""DeepGEMM, its fork in FlashInfer and TensorRT-LLM, and DeepSeek's in-house kernels."""

from auditor.libraries.deepgemm import kernels
from auditor.libraries.library import Library

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
