version: 1
name: aiter and hipBLASLt on gfx950
applies_to: {arch: gfx950}
paths:
  untuned: {family: aiter-triton, tile_m: 128, tile_n: 128, tile_k: 128, split_k: 1, warps: 4, stages: 2, group_m: 1}
  split-k: {family: aiter-triton, tile_m: 64, tile_n: 256, tile_k: 128, split_k: 8, warps: 4, stages: 2, group_m: 1}
  MT192x224x64: {family: tensile, layout: nn, tile_m: 224, tile_n: 192, tile_k: 64, cms: false}
  MT192x256x64-cms: {family: tensile, layout: nn, tile_m: 256, tile_n: 192, tile_k: 64, cms: true}
rules:
  - id: blockscale-fills-the-gpu
    applies_to: {family: aiter-triton}
    when: matches(name, '_gemm_a8w8_blockscale_kernel_*BLOCK_SIZE_M*') and k >= 4096 and tile_m == 128 and tile_n == 128
    expect: split_k > 1 or workgroups >= 128
    instead: split-k
    severity: error
    reason: >
      Under half of the 256 compute units get a workgroup, and each walks all of a long K. aiter does this when
      an (N, K) has no tuning table, or M is past the table's last bucket.
    evidence:
      - Retuning five weights was reported up to 4.2 times as fast (https://github.com/ROCm/aiter/pull/2016).
    advice: Tune these shapes with split-K. Add --tables to see which files and buckets are missing.
  - id: cms-tile-for-3264x3072x1536
    applies_to: {family: tensile, dtype: bf16}
    when: layout == 'nn' and m == 3072 and n == 3264 and k == 1536
    expect: cms or tile_n != 192 or tile_m != 224
    instead: MT192x256x64-cms
    severity: error
    reason: >
      The macro tile 192x224x64 has no custom main-loop schedule (CMS), and 192x256x64 has one.
      In Tensile's order the shape is 3264x3072x1536.
    evidence:
      - Reported 12% faster (https://github.com/ROCm/rocm-libraries/pull/2596).
    advice: Upgrade hipBLASLt, or pin the 192x256x64 solution with HIPBLASLT_TUNING_OVERRIDE_FILE.
  - id: large-nn-tile-has-cms
    applies_to: {family: tensile, dtype: [bf16, fp16]}
    when: layout == 'nn' and tile_n == 192 and tile_m == 224 and time_share >= 0.01
    expect: cms
    instead: MT192x256x64-cms
    severity: warning
    reason: The same tile at any shape, or at one that the trace does not show. Only that one shape has been measured.
    evidence:
      - https://github.com/ROCm/rocm-libraries/pull/2596
    advice: Capture with HIPBLASLT_ENABLE_MARKER=2 for the shapes, and compare solutions with hipblaslt-bench.
waivers:
  - rule: blockscale-fills-the-gpu
    when: surely(m > 256)
    reason: The retuning was measured up to M = 256, and aiter's tuned tables choose this tile above it.
