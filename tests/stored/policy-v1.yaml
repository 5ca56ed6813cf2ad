version: 1
name: Every key of version 1
applies_to: {arch: [sm120], gpu: "constructed*", family: [cutlass-blockwise-fp8, acme], dtype: fp8}
kernels:
  - {match: "acme_*", path: small, family: acme, dtype: fp8, tile_m: 16}
paths:
  wide: {swap_ab: false, tile_m: 128, tile_n: 128, tile_k: 128}
tables: []
rules:
  - id: large-m
    applies_to: {family: cutlass-blockwise-fp8}
    when: 64 < m and cdiv(k, 128) in [40, 136] and matches(name, '*blockwise*')
    expect: not swap_ab
    instead: [{when: m <= 256, path: pingpong}, {path: wide}]
    severity: warning
    reason: A reason.
    evidence: [A measurement.]
    advice: Some advice.
waivers:
  - {rule: large-m, when: m == 8193, reason: Known.}
