"""Kernels whose names leave open what they are, and whose neighbours settle it."""

from dataclasses import replace

import numpy as np

from auditor.columns import Column, distinct
from auditor.frameworks import generic, pytorch
from auditor.libraries.names import normalise
from auditor.model.bounds import Shape
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature

REACH = 3  # kernels: a quantiser or a reduction may stand between a GEMM and the kernel that tells of it


def lone_reductions(signatures: list[Signature], signature: Column, kernels: dict[int, Kernel]) -> dict[int, Kernel]:
    """A compiler's reduction that is named after a product is that product, unless a GEMM beside it does the work."""
    names = {signatures[code].name for code, kernel in kernels.items() if kernel.role != Role.GEMM}
    products = {name: kernel for name in names if (kernel := generic.gemm_if_alone(normalise(name)))}
    if not products:
        return {}
    is_gemm = np.zeros(len(signatures), np.int8)
    is_gemm[[code for code, kernel in kernels.items() if kernel.role == Role.GEMM]] = 1
    has_company = np.convolve(is_gemm[signature], np.ones(2 * REACH + 1, np.int8))[REACH:-REACH] > 0
    launches = np.bincount(signature, minlength=len(signatures))
    accompanied = np.bincount(signature, has_company, len(signatures)) / launches.clip(1)
    return {
        code: products[signatures[code].name]
        for code in kernels
        if signatures[code].name in products and accompanied[code] < 0.5
    }


def compile_time_trials(signatures: list[Signature], kernels: dict[int, Kernel]) -> dict[int, Kernel]:
    """Where Inductor names its kernels after their operators, one with no name is a fusion that it only timed."""
    if not any(signatures[code].name.startswith(pytorch.INDUCTOR_PREFIXES) for code in kernels):
        return {}
    return {code: Kernel(Role.OTHER) for code in kernels if signatures[code].name == pytorch.UNNAMED_KERNEL}


def routed_gemms(signatures: list[Signature], signature: Column, kernels: dict[int, Kernel]) -> tuple[Column, Column]:
    """Some libraries run one kernel for experts and for dense weights, and sort the tokens first for experts.

    Such launches get signatures of their own, added to `signatures` and `kernels`. Return their rows and codes.
    """
    announces, is_gemm = np.zeros((2, len(signatures)), bool)
    announces[[code for code, kernel in kernels.items() if kernel.role == Role.ROUTER and kernel.gemm]] = True
    if not announces.any():
        return np.empty(0, np.int64), np.empty(0, np.int32)
    is_gemm[[code for code, kernel in kernels.items() if kernel.role == Role.GEMM]] = True
    routers, gemms = np.flatnonzero(announces[signature]), np.flatnonzero(is_gemm[signature])
    following = np.append(gemms, len(signature) + REACH)[np.searchsorted(gemms, routers)]
    routers, rows = routers[following - routers <= REACH], following[following - routers <= REACH]
    pair, examples = distinct(signature[routers], signature[rows])
    first_new = len(signatures)
    for router, own in zip(signature[routers[examples]].tolist(), signature[rows[examples]].tolist(), strict=True):
        told, gemm = kernels[router].gemm, kernels[own].gemm
        assert told and gemm
        # The grid counts one expert's rows at most, so only what it shows of the weight still holds.
        shape = gemm.shape.of_weight() if gemm.shape else Shape()
        gemm = replace(gemm, shape=shape, batch=None, grouped=True, experts=told.experts, top_k=told.top_k)
        kernels[len(signatures)] = replace(kernels[own], gemm=gemm)
        signatures.append(signatures[own])
    return rows, first_new + pair
