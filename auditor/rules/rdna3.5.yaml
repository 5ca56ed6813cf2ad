version: 1
name: llama.cpp MMQ on RDNA3.5
applies_to: {arch: [gfx1150, gfx1151, gfx1152, gfx1153, gfx115x], family: ggml-mmq}
paths:
  y128-w8: {tile_n: 128, warps: 8}
  y64-w4: {tile_n: 64, warps: 4}
rules:
  - id: mmq-64-rows-4-warps
    when: not matches(name, '*ggml_prec*')
    expect: tile_n <= 64 and warps <= 4
    instead: y64-w4
    severity: error
    reason: >
      The generic tile (mmq_y 128, 8 warps) is slower here than 64 rows and 4 warps. The kernel's name is the same
      for both. This holds for RDNA3.5 alone; on an H100 the smaller tile takes 1.16 to 1.54 times as long.
      Since 28 July 2026 llama.cpp has its own table for RDNA3.5, which often picks 128 rows on purpose. Builds whose
      kernel takes a ggml_prec are left out. The first builds with that table cannot be told from older ones.
    evidence:
      - Reported 14% to 18% faster prefill at 128 tokens, with the same perplexity (https://github.com/AMD-Ecosystem/llama.cpp/pull/25).
    advice: Build with mmq_y 64 and 4 warps for RDNA3.5, or upgrade llama.cpp. Waive this rule for a build that has the table.
