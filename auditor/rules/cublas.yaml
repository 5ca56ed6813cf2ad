version: 1
name: cuBLAS fallbacks
applies_to:
  family: [cublas-nvjet, cublas-xmma, cublas-cutlass, cublas-legacy, cublas-gemv]
rules:
  - id: low-alignment-fallback
    when: family == 'cublas-cutlass' and math == 'tensor' and time_share >= 0.01
    expect: align * element_bytes >= 8
    severity: warning
    reason: >
      A row that is not a multiple of 16 bytes rules out vector loads and TMA, so cuBLAS falls back to
      kernels that load one or two elements at a time. Paths under 1% of GPU time are let pass.
    evidence:
      - A vocabulary of 248077 took 12% of a decode step on an A100 (https://github.com/pegainfer-project/pegainfer/pull/1046).
    advice: Pad the odd dimension (often the vocabulary) to a multiple of 8, or better of 64.
  - id: simt-fallback
    when: family != 'cublas-gemv' and time_share >= 0.05
    expect: math == 'tensor'
    severity: warning
    reason: These GEMMs run on the CUDA cores, at a small part of the tensor cores' rate.
    evidence:
      - An FP32 router ran at 4% of peak and took 8% of a step on a B300 (https://github.com/pytorch/torchtitan/issues/4273).
    advice: Keep the inputs in BF16 with an FP32 output, or allow TF32. If full FP32 is intended, add a waiver.
waivers:
  - {rule: simt-fallback, when: "dtype == 'fp64'", reason: Most GPUs have no FP64 tensor cores.}
  - rule: simt-fallback
    when: matches(name, 'maxwell_sgemm*') or matches(name, 'volta_sgemm*') or matches(name, 'turing_sgemm*')
    reason: These GPUs have no TF32.
