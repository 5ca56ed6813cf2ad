"""PyTorch's own kernels, and those that Inductor writes for torch.compile."""

import re

from auditor.frameworks.framework import Framework, Operator, Weights
from auditor.libraries.names import identifier
from auditor.model.bounds import Bounds, Elementwise
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature

# Inductor tunes the elements of a workgroup over powers of two, and so does ATen from one release to the next.
BLOCK_ELEMENTS = tuple(1 << power for power in range(5, 14))
# Its default tuning tries two settings on a large tensor: 1024 elements on 4 warps of 32 threads, and 512 on 8.
USUAL_BLOCK_ELEMENTS = {128: 1024, 256: 512}
GATHER_VECTOR_BYTES = 16
ROW_OF_LOGITS_WORKGROUPS = 62  # for a vocabulary of 32,000; a smaller indexing kernel picks token ids or positions
INDUCTOR_PREFIXES, UNNAMED_KERNEL = ("triton_poi_", "triton_red_", "triton_per_"), "triton_"
# An Inductor kernel is named after the operators fused into it, and some of those beside it.
_NORM = re.compile(r"rsqrt|rms_norm|layer_norm|rmsnorm|mean_\w*pow")
_ACTIVATION = re.compile(r"(?<![a-z])(silu|gelu|relu|swiglu)")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if name.startswith(INDUCTOR_PREFIXES):
        return _inductor(name, launch, gpu)
    if not name.startswith("at::native::"):
        return None
    kind = identifier(name)
    if kind == "vectorized_gather_kernel":
        return _gather(launch)
    if kind in ("indexSelectSmallIndex", "indexSelectLargeIndex"):
        return Kernel(Role.GATHER)
    if kind == "index_elementwise_kernel":
        return Kernel(Role.GATHER if launch.workgroups >= ROW_OF_LOGITS_WORKGROUPS else Role.OTHER)
    if "ArgMaxOps" in name:
        # A block that is split along y shares one long row among several workgroups.
        return Kernel(Role.SAMPLE, rows=launch.grid[0] if launch.grid[1] > 1 or launch.block[0] == 512 else 0)
    if re.search("direct_copy_kernel|16tofloat32_copy_kernel", name):
        return Kernel(Role.FILL, elementwise=Elementwise(launch.workgroups, BLOCK_ELEMENTS))
    if "rsqrt_kernel" in name or kind == "vectorized_layer_norm_kernel":
        return Kernel(Role.PLAIN_NORM)
    if re.search(r"::(silu_kernel|GeluCUDAKernelImpl)", name):
        return Kernel(Role.ACTIVATION)
    return None


def is_elementwise(name: str) -> bool:
    return "at::native::" in name and "elementwise_kernel" in name


def _gather(launch: Signature) -> Kernel:
    if not launch.has_axes:
        return Kernel(Role.GATHER)
    return Kernel(
        Role.GATHER, rows=launch.grid[0], row_bytes=Bounds.tiles(launch.grid[1], launch.threads * GATHER_VECTOR_BYTES)
    )


def _inductor(name: str, launch: Signature, gpu: Gpu) -> Kernel:
    pointwise = name.startswith("triton_poi_")
    if not pointwise and _NORM.search(name):
        # A workgroup takes one row of a wide norm or a few, as the tuning chose.
        return Kernel(Role.NORM, rows=launch.workgroups, rows_certain=False)
    if not pointwise and re.fullmatch(r"triton_\w{3}_fused_\d+", name):  # several reductions, launched as one
        return Kernel(Role.PLAIN_NORM)
    if not _ACTIVATION.search(name):
        return Kernel(Role.FILL if "constant_pad" in name else Role.OTHER)
    flat = pointwise and launch.workgroups == launch.grid[0] > 0 and "pad" not in name
    usual = USUAL_BLOCK_ELEMENTS.get(launch.threads, 0) if gpu.arch.startswith("sm") else 0
    return Kernel(
        Role.ACTIVATION,
        elementwise=Elementwise(launch.workgroups, BLOCK_ELEMENTS, usual) if flat else None,
        gated=bool("mul" in name and re.search("slice|split", name)),
    )


FRAMEWORK = Framework(
    "pytorch",
    decode,
    telltale=r"at::native::|^triton_(poi|red|per|tem)_",
    operators={
        "aten::_addmm_activation": Operator(1, 2, Weights.K_BY_N),
        "aten::_int_mm": Operator(0, 1, Weights.K_BY_N),
        "aten::_scaled_mm": Operator(0, 1, Weights.K_BY_N),
        "aten::_scaled_mm_v2": Operator(0, 1, Weights.K_BY_N),
        "aten::addmm": Operator(1, 2, Weights.K_BY_N, bias=True),
        "aten::baddbmm": Operator(1, 2, Weights.K_BY_N, batched=True),
        "aten::bmm": Operator(0, 1, Weights.K_BY_N, batched=True, bias=False),
        "aten::linear": Operator(0, 1, Weights.N_BY_K),
        "aten::mm": Operator(0, 1, Weights.K_BY_N, bias=False),
    },
)
