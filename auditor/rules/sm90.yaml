version: 1
name: vLLM blockwise FP8 on SM90
applies_to: {arch: sm90, family: cutlass-blockwise-fp8}
paths:
  swap-ab: {swap_ab: true, tile_m: 16, tile_n: 128, tile_k: 128}
  default: {swap_ab: false, tile_m: 128, tile_n: 128, tile_k: 128, cluster_m: 1, cluster_n: 2}
rules:
  - id: swap-ab-only-small-m
    when: m > 64
    expect: not swap_ab
    instead: default
    severity: error
    reason: >
      The swapAB tile covers 16 tokens, so a prefill reads the weights once for every 16.
      vLLM 0.24 to 0.35 choose it whenever M % 4 != 0.
    evidence:
      - On an H100, swapAB wins or ties up to M = 47, loses from 127, and takes 3.2 to 8.9 times as long from 1023.
    advice: >
      Pad M (or the activation scales) to a multiple of 4, or upgrade to vLLM 0.36.
      Keep the M % 4 clause: here it guards the scales' alignment.
