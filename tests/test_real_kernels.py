"""The decoders alone, against the true shapes of real captures."""

from collections import Counter
from dataclasses import replace
from functools import cache

import pandas as pd
import pytest
from conftest import SAMPLES

from auditor.frameworks import decode
from auditor.libraries import library_of
from auditor.model.bounds import Shape
from auditor.model.gemm import Operand
from auditor.model.kernel import Role
from auditor.model.numbers import BF16, FP8
from auditor.readers import read_trace

# The weights and activations of each capture's GEMMs outside cuBLAS, by family.
TYPES = {
    "vllm/dense-fp8-cutlass": {"cutlass-blockwise-fp8 fp8 fp8"},
    "vllm/dense-fp8-deepgemm": {"deepgemm fp8 fp8"},
    "vllm/w4-marlin": {"marlin int4 bf16"},
    "vllm/w4-machete": {"machete int4 bf16"},
    "vllm/moe-tuned": {"triton-moe None None"},
    "vllm/moe-untuned": {"triton-moe None None"},
    "vllm/moe-fp8-grouped": {"cutlass-blockwise-fp8 fp8 fp8", "deepgemm fp8 fp8"},
    "vllm/moe-fp8-triton": {"deepgemm fp8 fp8", "triton-moe None None"},
    "vllm/gpt-oss": {"triton-moe mxfp4 bf16"},
    "aiter-before": {"aiter-triton fp8 fp8"},
    "llamacpp-y64": {f"ggml-{kind} {weights} q8_1" for kind in ("mmq", "mmvq") for weights in ("q4_K", "q6_K")},
}


@cache
def loaded(name):
    """The trace, its GPU, and each distinct (launch, decoded kernel, truth) with the truth's summed duration_ns."""
    trace = read_trace(SAMPLES / f"{name}.sqlite.xz")
    gpu = trace.gpu(trace.ranks[0])
    truth = pd.read_csv(SAMPLES / (f"{name}.truth.csv.xz" if "/" in name else f"truth/{name}.csv.xz"))
    joined = truth.merge(trace.kernels[["start_ns", "signature"]], on="start_ns").drop(columns="start_ns")
    assert len(joined) == len(truth)
    rows = joined.groupby(list(joined.columns.drop("duration_ns")), dropna=False).sum().reset_index().itertuples()
    return (
        trace,
        gpu,
        [(trace.signatures[row.signature], decode(trace.signatures[row.signature], gpu), row) for row in rows],
    )


def true_problem(kernel, row, n=None):
    experts = int(row.experts) if kernel.gemm.grouped else None
    return replace(kernel.gemm, shape=Shape.of("truth", m=row.m, n=n or int(row.n), k=int(row.k)), experts=experts)


@pytest.mark.parametrize("name", TYPES)
def test_decoders_admit_the_truth(name):
    _, gpu, launches = loaded(name)
    types = set()
    for launch, kernel, row in launches:
        if kernel.path.family.startswith("cublas"):
            continue
        types.add(f"{kernel.path.family} {kernel.gemm.w.type} {kernel.gemm.x.type}")
        if "/" in name:
            assert kernel.gemm.grouped == (row.dtype == "experts")
        if pd.isna(row.n):  # gpt-oss, whose 32 experts are padded
            assert kernel.fits_pairs(row.m, 32) and not kernel.fits_pairs(row.m + 100_000, 32)
            continue
        problem = true_problem(kernel, row)
        assert kernel.gemm.shape.admits(*problem.shape.exact), (launch, row)
        assert kernel.gemm.experts in (None, problem.experts)
        assert library_of(kernel.path.family).fits(kernel.path, problem, launch, gpu), (launch, row)
    assert types == TYPES[name]


@pytest.mark.parametrize("name", TYPES)
def test_every_kernel_is_known_and_only_the_true_ones_are_gemms(name):
    trace, gpu, launches = loaded(name)
    roles = {launch.name: decode(launch, gpu).role for launch in trace.signatures}
    time_ns = trace.kernels.groupby("signature")["duration_ns"].sum()
    unknown_ns = sum(ns for index, ns in time_ns.items() if roles[trace.signatures[index].name] == Role.UNKNOWN)
    assert unknown_ns < 0.001 * time_ns.sum()
    if "/" in name and name != "vllm/w4-marlin":  # the truth lists only the first launch of a Marlin call
        assert {name for name, role in roles.items() if role == Role.GEMM} == {launch.name for launch, *_ in launches}


@pytest.mark.parametrize("name", ["vllm/w4-machete", "vllm/moe-tuned", "vllm/moe-fp8-grouped", "aiter-before"])
def test_a_wrong_width_is_refuted(name):
    _, gpu, launches = loaded(name)
    verdicts = [
        library_of(kernel.path.family).fits(kernel.path, true_problem(kernel, row, int(row.n) // 4), launch, gpu)
        for launch, kernel, row in launches
        if not kernel.path.family.startswith("cublas")
    ]
    assert verdicts.count(False) > len(verdicts) / 10


@pytest.mark.parametrize(
    ("name", "weights"), [("moe-tuned", BF16), ("moe-untuned", BF16), ("moe-fp8-triton", FP8), ("moe-tuned", None)]
)
def test_tritons_expert_tile_is_mostly_known_and_never_wrong(name, weights):
    _, gpu, launches = loaded(f"vllm/{name}")
    time_ns = Counter()
    for launch, kernel, row in launches:
        if launch.name == "fused_moe_kernel":
            problem = replace(true_problem(kernel, row), w=Operand(weights), top_k=8)
            path = library_of("triton-moe").settle(kernel.path, problem, launch, gpu)
            for field in ("tile_m", "tile_n", "tile_k", "stages", "warps"):
                assert getattr(path, field) in (None, getattr(row, field)), (launch, row)
            assert kernel.fits_pairs(row.m, 128)
            time_ns[bool(path.tile_m and path.tile_n)] += row.duration_ns
    assert time_ns[True] > 0.8 * time_ns.total()
