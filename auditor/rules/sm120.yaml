version: 1
name: vLLM and SGLang blockwise FP8 on SM120
applies_to: {arch: [sm120, sm121], family: cutlass-blockwise-fp8}
paths:
  swap-ab: {swap_ab: true, tile_m: 32, tile_n: 128, tile_k: 128}
  pingpong: {swap_ab: false, tile_m: 64, tile_n: 128, tile_k: 128}
  default: {swap_ab: false, tile_m: 128, tile_n: 128, tile_k: 128}
rules:
  - id: swap-ab-only-small-m
    when: m > 64 and matches(name, '*cutlass_3x_gemm_fp8_blockwise*')
    expect: not swap_ab
    instead:
      - {when: m <= 256, path: pingpong}
      - {path: default}
    severity: error
    reason: >
      The swapAB tile covers 32 tokens, so a prefill reads the weights once for every 32.
      vLLM 0.20 to 0.27 choose it whenever M % 4 != 0, though no SM120 kernel needs an aligned M.
    evidence:
      - Reported 7.89 against 4.12 ms at 8193x34816x5120, and 17.7% more throughput (https://github.com/vllm-project/vllm/pull/52775).
    advice: Drop the M % 4 clause from the dispatch, or upgrade to vLLM 0.28.
  - id: swap-ab-only-to-256
    when: m > 256 and tile_m <= 32 and not matches(name, '*cutlass_3x_gemm_fp8_blockwise*')
    expect: not swap_ab
    instead: default
    severity: error
    reason: >
      SGLang takes swapAB on purpose up to M = 256, where it measured it as faster. Above that it takes the same
      32-token tile as vLLM when M % 4 != 0, which happens if the input was quantised without padding.
    evidence:
      - The same tile in vLLM was reported to take 7.89 against 4.12 ms at 8193x34816x5120 (https://github.com/vllm-project/vllm/pull/52775).
    advice: Pad M to a multiple of 4 before quantising, or drop the M % 4 clause from SGLang's SM120 dispatch.
