version: 1
name: vLLM blockwise FP8 on SM100
applies_to: {arch: [sm100, sm103], family: cutlass-blockwise-fp8}
paths:
  swap-ab: {swap_ab: true, tile_m: 16, tile_n: 128, tile_k: 128}
  tile-m64: {swap_ab: false, tile_m: 64, tile_n: 128, tile_k: 128}
  tile-m128: {swap_ab: false, tile_m: 128, tile_n: 128, tile_k: 128}
  default: {swap_ab: false, tile_m: 256, tile_n: 128, tile_k: 128}
rules:
  - id: swap-ab-only-small-m
    when: m > 64
    expect: not swap_ab
    instead:
      - {when: "cdiv(n, 128) * cdiv(m, 64) <= sms", path: tile-m64}
      - {when: "cdiv(n, 128) * cdiv(m, 128) <= sms", path: tile-m128}
      - {path: default}
    severity: error
    reason: >
      The swapAB tile covers 16 tokens, so a prefill reads the weights once for every 16.
      vLLM 0.10.2 to 0.30 choose it whenever M % 4 != 0.
    evidence:
      - Reported on a B300, 2.3 times as slow at M = 129 and 7.9 at 8193 (https://github.com/vllm-project/vllm/pull/56982).
    advice: >
      Pad M (or the activation scales) to a multiple of 4, or upgrade to vLLM 0.31.
      Keep the M % 4 clause: here it guards the scales' alignment.
