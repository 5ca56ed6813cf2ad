"""Seeded operands for a problem, and the float64 answer."""

import torch

from auditor.kernels import Operands, Unsupported, mmq
from auditor.kernels.config import SCALE_BLOCK
from auditor.model.bounds import cdiv
from auditor.replay.problem import Problem

LOUD = 64  # how much larger the cancelling values are than the rest, in each operand
_FLOATS = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
_HALF_SCALES_AT = {"q4_K": (0, 2), "q6_K": (208,), "q8_0": (0,)}  # byte offsets of the FP16 fields in a block


def new_output(problem: Problem, device: str) -> torch.Tensor:
    default = "fp32" if problem.dtype in mmq.BLOCKS else "bf16" if problem.dtype == "fp8" else problem.dtype
    dtype = _FLOATS.get(problem.out_dtype or default, torch.bfloat16)
    return torch.empty((problem.batch, problem.m, problem.n), dtype=dtype, device=device)


def make_operands(problem: Problem, seed: int, device: str, arch: str = "") -> Operands:
    """Seed 0 is plain Gaussian data. Later seeds are sensitive to the order of summation.

    In those, the first block along K holds large products and the last whole block their negatives. They cancel,
    so the output keeps the rounding errors made in between, which differ with the order.
    """
    generator = torch.Generator(device).manual_seed(seed)

    def normal(rows: int) -> torch.Tensor:
        dtype = torch.float32 if problem.dtype in ("fp32", *mmq.BLOCKS) else torch.float16
        return torch.randn((problem.batch, rows, problem.k), generator=generator, device=device, dtype=dtype)

    def scales(*size: int) -> torch.Tensor:
        return torch.rand(size, generator=generator, device=device) + 0.5

    if problem.dtype in mmq.BLOCKS:
        return Operands(normal(problem.m), _ggml_weights(problem, generator), quantisation=problem.dtype)
    if problem.dtype not in ("fp8", *_FLOATS):
        raise Unsupported(f"there is no twin for {problem.dtype} operands")
    x, w = normal(problem.m), normal(problem.n)
    width = min(SCALE_BLOCK, problem.k // 3)
    last = (problem.k // width - 1) * width if width else 0
    if seed and width:
        x[..., :width] *= LOUD
        w[..., :width] *= LOUD
        x[..., last : last + width], w[..., last : last + width] = x[..., :width], -w[..., :width]
    fp8 = torch.float8_e4m3fnuz if arch == "gfx942" else torch.float8_e4m3fn
    dtype = _FLOATS.get(problem.dtype, fp8)
    x, w = (each.clamp_(-240, 240).to(dtype) for each in (x, w))
    w = w if problem.layout[0] == "t" else w.mT.contiguous().mT
    x = x if problem.layout[1] == "n" else x.mT.contiguous().mT
    if problem.scaling == "block":
        blocks = cdiv(problem.k, SCALE_BLOCK)
        x_scale, w_scale = scales(problem.m, blocks), scales(cdiv(problem.n, SCALE_BLOCK), blocks)
        for each in (x_scale, w_scale) if seed else ():
            each[:, 0] *= 4
            each[:, last // SCALE_BLOCK] = each[:, 0]
        return Operands(x, w, "block", x_scale, w_scale)
    if problem.dtype == "fp8":
        per_row = problem.scaling == "row"
        x_scale, w_scale = (scales(rows if per_row else 1, 1).expand(rows, 1) for rows in (problem.m, problem.n))
        return Operands(x, w, "tensor", x_scale, w_scale)
    return Operands(x, w)


def _ggml_weights(problem: Problem, generator: torch.Generator) -> torch.Tensor:
    values, size_bytes = mmq.BLOCKS[problem.dtype]
    if problem.k % values or problem.batch != 1:
        raise Unsupported(f"{problem.dtype} needs a K that is a multiple of {values}, and no batch")
    size, options = (1, problem.n, problem.k // values), {"generator": generator, "device": generator.device}
    blocks = torch.randint(256, (*size, size_bytes), dtype=torch.uint8, **options)  # type: ignore[call-overload]
    for offset in _HALF_SCALES_AT[problem.dtype]:
        scale = torch.rand((*size, 1), **options) / 256  # type: ignore[call-overload]
        blocks[..., offset : offset + 2] = scale.half().view(torch.uint8)
    return blocks.flatten(2)


def reference(operands: Operands, rows: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Some rows and columns of the first output matrix, in float64."""

    def widened(matrix: torch.Tensor, picked: torch.Tensor, scale: torch.Tensor | None, shared_by: int) -> torch.Tensor:
        raw = matrix[0].view(torch.uint8)[picked].view(matrix.dtype) if matrix.itemsize == 1 else matrix[0][picked]
        if scale is None:
            return raw.double()
        blocks = torch.arange(raw.shape[1], device=raw.device) // SCALE_BLOCK * (operands.scaling == "block")
        return raw.double() * scale[picked // shared_by][:, blocks].double()

    x = widened(operands.x, rows, operands.x_scale, 1)
    if operands.quantisation:
        import gguf

        kind = gguf.GGMLQuantizationType[operands.quantisation.upper()]
        w = torch.from_numpy(gguf.dequantize(operands.w[0][columns].cpu().numpy(), kind)).to(x)
    else:
        w = widened(operands.w, columns, operands.w_scale, SCALE_BLOCK if operands.scaling == "block" else 1)
    return x @ w.T
