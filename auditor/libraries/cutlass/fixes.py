"""How to make vLLM use its CUTLASS kernels."""

SWITCHES = {
    "cutlass": "vLLM: --linear-backend cutlass",
    "machete": "vLLM: --linear-backend machete, with MacheteLinearKernel not in VLLM_DISABLED_KERNELS",
}
