"""How to make vLLM use DeepGEMM. Setting VLLM_USE_DEEP_GEMM=1 would move dense layers and experts together."""

SWITCHES = {
    "deepgemm": "vLLM: --linear-backend deep_gemm, with VLLM_USE_DEEP_GEMM unset",
    "deepgemm-moe": "vLLM: --moe-backend deep_gemm, with VLLM_USE_DEEP_GEMM unset",
}
