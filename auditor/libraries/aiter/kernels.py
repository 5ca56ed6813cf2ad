"""Sorts aiter's kernels by how they were written, and reads its quantisers and norms."""

import re

from auditor.libraries.aiter import assembly, jit
from auditor.libraries.decoding import within_decoded_shape
from auditor.libraries.names import identifier, integers, template_args
from auditor.model.bounds import Groups, Shape
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.path import Path
from auditor.model.signature import Signature

HIP = "aiter-hip"
FAMILIES = (jit.TRITON, jit.GLUON, assembly.FAMILY, HIP)
QUANTISER_THREADS, VALUES_PER_THREAD, GROUP = 64, 32, 128
_HIP_GEMM = re.compile(r"gemm_(a16w16|a8w8)_\w*kernel\w*")


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    if jit.NAME.match(name):
        return jit.decode(name, launch, gpu)
    if found := assembly.NAME.match(name):
        return assembly.decode(found[1], launch)
    function = identifier(name)
    if _HIP_GEMM.fullmatch(function):
        return Kernel(Role.GEMM, Path(HIP, function.removeprefix("gemm_"), math="tensor"), Gemm(grouped=False))
    if function == "dynamic_per_group_scaled_quant_kernel":
        return _group_quantiser(integers(template_args(name, function)), launch)
    if function == "add_rmsnorm_quant_kernel":
        return _norm(template_args(name, function), launch)
    if function.startswith("_fused_rms_fp8_group_quant_kernel"):
        rows = launch.workgroups
        return Kernel(Role.NORM, shape=Shape.of("quantiser", m=rows) if rows else Shape(), rows=rows, feeds="block")
    return None


_within_grid = within_decoded_shape(decode)


def fits(path: Path, gemm: Gemm, launch: Signature, gpu: Gpu) -> bool:
    if path.family == assembly.FAMILY and gemm.grouped and (sizes := gemm.shape.exact):
        return assembly.fits_experts(path, sizes[1], launch)
    return _within_grid(path, gemm, launch, gpu)


def _group_quantiser(numbers: list[int], launch: Signature) -> Kernel:
    """Newer releases name the group's size and the threads after the values of each thread."""
    usual = [VALUES_PER_THREAD, GROUP, QUANTISER_THREADS]
    if not numbers or numbers != usual[: len(numbers)] or launch.threads != QUANTISER_THREADS:
        return Kernel(Role.QUANTISE)
    groups_each = QUANTISER_THREADS * VALUES_PER_THREAD // GROUP
    counts = range((launch.workgroups - 1) * groups_each + 1, launch.workgroups * groups_each + 1)
    return Kernel(Role.QUANTISE, feeds="block", groups=Groups(counts))


def _norm(args: list[str], launch: Signature) -> Kernel:
    """Its arguments: two types, two sizes, whether it adds the residual, two more flags, and rows a workgroup."""
    if len(args) != 8:
        return Kernel(Role.PLAIN_NORM)
    return Kernel(Role.NORM if args[4] == "true" else Role.PLAIN_NORM, rows=launch.workgroups if args[7] == "1" else 0)
