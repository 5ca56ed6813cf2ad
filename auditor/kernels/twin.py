"""Triton twins: GEMMs that a path's fields configure."""

from collections.abc import Callable

import torch

from auditor.kernels import mmq, portable
from auditor.kernels.config import Config
from auditor.kernels.operands import Frame, Operands


def prepare(operands: Operands, out: torch.Tensor, config: Config) -> Callable[[], object]:
    """Allocate what the twin needs, and return a call that only launches it and gives the compiled kernel.

    `out` is contiguous [B, M, N].
    """
    if operands.quantisation:
        return mmq.prepare(operands, out, config)
    frame = Frame(operands, out, config.swap_ab)
    if config.specialised and out.is_cuda and not torch.version.hip:
        gpu = torch.cuda.get_device_properties(out.device)
        if gpu.major == 9:
            from auditor.kernels import hopper

            if hopper.supports(frame, config):
                return hopper.prepare(frame, config, gpu.multi_processor_count)
    return portable.prepare(frame, config)
