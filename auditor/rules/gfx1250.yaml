version: 1
name: aiter blockscale FP8 on gfx1250
applies_to: {arch: gfx1250, family: [aiter-gluon, aiter-triton]}
paths:
  cg: {tile_m: 16, tile_n: 32, tile_k: 128, warps: 2, stages: 2, group_m: 1, cache_modifier: .cg}
  ca: {tile_m: 16, tile_n: 32, tile_k: 128, warps: 2, stages: 2, group_m: 1, cache_modifier: .ca}
  ca-32x128: {tile_m: 32, tile_n: 128, tile_k: 128, warps: 2, stages: 2, group_m: 4, cache_modifier: .ca}
rules:
  - id: no-cg-cache-modifier
    when: matches(name, '_gemm_a8w8_blockscale*') and not matches(name, '*preshuffle*')
    expect: cache_modifier != '.cg'
    instead:
      - {when: tile_m <= 16, path: ca}
      - {path: ca-32x128}
    severity: error
    reason: >
      aiter's default table sets .cg for M <= 32, which is very slow on this GPU.
      The preshuffled kernel is left out, since its tuned tables choose .cg.
    evidence:
      - Reported 2.321 against 0.048 ms at 8x8192x4096 (https://github.com/ROCm/aiter/pull/4359).
    advice: Set cache_modifier to ".ca" in the M_LEQ_16 and M_LEQ_32 buckets of gfx1250-GEMM-A8W8_BLOCKSCALE.json.
