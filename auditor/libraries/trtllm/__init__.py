"""TensorRT-LLM's own kernels, which FlashInfer, vLLM and SGLang also ship."""

from auditor.libraries.library import Library
from auditor.libraries.trtllm import kernels

LIBRARY = Library(kernels.FAMILIES, kernels.decode, kernels.fits)
