"""Stand-ins for a GPU and for the libraries that engines call.

Each kernel multiplies on the CPU, reading its arguments as the real one does, and logs a real kernel name with a
constructed time. The stand-in for the profiler reads that log.
"""

import contextlib
import ctypes
import json
import math
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import gguf
import numpy as np
import torch

from auditor.libraries import vllm_ops
from auditor.libraries.cublas import engine as cublas
from auditor.libraries.ggml import engine as ggml
from auditor.model.gpu import Gpu
from auditor.model.signature import Signature
from auditor.replay import stand, timer, worker

H100 = Gpu.of("NVIDIA H100 80GB HBM3", "sm90", 132)
MI355 = Gpu.of("AMD Instinct MI355X", "gfx950", 256)
NAMES = json.loads((Path(__file__).parent / "stored/kernel-names.json").read_text())  # from traces/vllm
LOG = []
torch.set_num_threads(1)  # the matrices are tiny, and threads that spin for each other make them slow


def ran(kernel, time_ns):
    LOG.append((NAMES.get(kernel, kernel), time_ns))


class Clock:
    """In place of the Stopwatch."""

    def spans(self, shots):
        found = []
        for shot in shots:
            LOG.clear()
            shot.write_input()
            shot.launch()
            spans, now_ns = [], 0
            for name, time_ns in LOG:
                spans.append(timer.Span(Signature(name), now_ns, now_ns + time_ns))
                now_ns += time_ns
            found.append(spans)
        return found


class InProcess(worker.Worker):
    """A worker with no process, whose GPU is the CPU."""

    def _exchange(self, method, arguments):
        if not hasattr(self, "_local"):
            self._local = stand.Stand("cpu", self._setup.build)
        BUILD[:] = [self._setup.build]
        return worker.answer(self._local, method, arguments)


BUILD = [None]  # of the worker that is being called


def _block_scaled(x, x_scale, w, w_scale):
    def spread(values, scale, rows):
        return values.float() * scale.repeat_interleave(rows, 0).repeat_interleave(128, 1)[: len(values)]

    return spread(x, x_scale, 1) @ spread(w, w_scale, 128).T


def _int4(packed, scales):
    values = torch.stack([packed >> shift & 15 for shift in range(0, 32, 4)], dim=1).flatten(0, 1) - 8
    return values * scales.float().repeat_interleave(128, 0)


class Operators:
    """vLLM's torch.ops._C. Marlin wins below M = 40 and Machete above; swapAB wins below M = 50."""

    @staticmethod
    def cutlass_scaled_mm(out, a, b, a_scale, b_scale, bias):
        assert a_scale.stride(0) == 1 and b.stride(0) == 1
        out.copy_(_block_scaled(a, a_scale, b.T, b_scale.T))
        is_fixed = BUILD[0] and "fixed" in BUILD[0].name
        if len(a) % 4 and not (is_fixed and len(a) > 64):
            ran("swap-ab", 5000 + 100 * len(a))
        else:
            ran("default", 9000 + 20 * len(a))

    @staticmethod
    def gptq_marlin_repack(packed, perm, k, n, bits, a_is_8_bit):
        assert packed.shape == (k // 8, n)
        return packed

    @staticmethod
    def marlin_gemm(a, c, w, bias, scales, a_scales, global_scale, zeros, g_idx, perm, locks, kind, m, n, k, *flags):
        order = [i + 8 * j for i in range(8) for j in range(8)]
        plain = torch.empty_like(scales).view(-1, 64)
        plain[:, order] = scales.reshape(-1, 64)
        assert (m, n, k) == (*c.shape, a.shape[1])
        c.copy_(a.float() @ _int4(w, plain.view(-1, n)))
        ran("marlin", 8000 + 100 * m)

    @staticmethod
    def machete_supported_schedules(*types):
        return ["128x16_1x1x1_TmaMI", "128x256_2x1x1_TmaMI"]

    @staticmethod
    def machete_prepack_B(packed, *types):
        assert packed.stride(0) == 1
        return packed

    @staticmethod
    def machete_mm(a, w, kind, out_type, scales, zeros, group, channel_scales, token_scales, schedule):
        ran("machete", 10_000 + 50 * len(a) + (3000 if schedule else 0))
        return (a.float() @ _int4(w, scales)).to(a.dtype)


def _expert(x, w_in, w_out):
    gate, up = (x.float() @ w_in.T).chunk(2, dim=-1)
    return (torch.nn.functional.silu(gate) * up) @ w_out.T


def _unscaled(w, scale):
    if scale is None:
        return w.float()
    return w.float() * (scale.repeat_interleave(128, 0).repeat_interleave(128, 1) if scale.ndim else scale)


BEST_MOE = {"BLOCK_SIZE_N": 256, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 16, "num_stages": 2}
DEFAULT_MOE = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1, "SPLIT_K": 1}


def triton_moe_ns(pairs, active, config):
    """Of each of the two GEMMs. Each octave by which a setting is off BEST_MOE costs 2%."""
    octaves = sum(abs(math.log2(config[key] / best)) for key, best in BEST_MOE.items())
    return (1000 * active + 40 * pairs) * (1 + 0.02 * octaves)


def _vllm_modules():
    override = {}

    @contextlib.contextmanager
    def override_config(config):
        override.update(config)
        yield
        override.clear()

    def fused_experts_impl(x, w1, w2, shares, ids, w1_scale, w2_scale, expert_map, **rest):
        out = torch.zeros(x.shape)
        local = [each for each in ids.unique().tolist() if expert_map is None or expert_map[each] >= 0]
        for expert in local:
            scales = [None if each is None else each[expert] for each in (w1_scale, w2_scale)]
            share = (shares * (ids == expert)).sum(1, keepdim=True)
            out += share * _expert(x, _unscaled(w1[expert], scales[0]), _unscaled(w2[expert], scales[1]))
        for _ in range(2):
            ran("fused_moe_kernel", triton_moe_ns(ids.numel(), len(local), override))
        ran("moe_sum_kernel", 1000)
        return out.to(x.dtype)

    def fp8_gemm_nt(x, w, out):
        assert x[1].stride(0) == 1 and x[1].stride(1) % 4 == 0
        out.copy_(_block_scaled(*x, *w))
        ran("deepgemm", 6000 + 10 * len(out))

    def grouped(x, w, out, row_experts):
        for expert in row_experts.unique().tolist():
            rows = row_experts == expert
            out[rows] = (x[0][rows].float() @ _unscaled(w[0][expert], w[1][expert]).T).to(out.dtype)
        ran("deepgemm-moe", 20_000 + 10 * len(out))

    def permute(x, x_scale, ids, experts, expert_map, expert_tokens_meta):
        return x.repeat_interleave(ids.shape[1], 0), None, ids.flatten(), torch.arange(ids.numel()).view(ids.shape), 128

    def gather(by_pair, ids, shares, origins, expert_map, out):
        out.copy_((by_pair[origins].float() * shares[..., None]).sum(1))
        ran("_fwd_kernel_ep_gather", 3000)

    class BlockwiseKernel:
        def __getitem__(self, grid):
            def launch(a, b, c, a_scale, b_scale, m, n, k, *rest, **config):
                strides = (a.stride(0), 1, 1, b.stride(0), c.stride(0), 1, a_scale.stride(0), 1, 1, b_scale.stride(0))
                assert rest == (128, 128, *strides)
                assert grid == (-(-m // config["BLOCK_SIZE_M"]) * -(-n // config["BLOCK_SIZE_N"]),)
                c.copy_(_block_scaled(a, a_scale, b, b_scale))
                ran("_w8a8_triton_block_scaled_mm", 30_000 + 30 * m + 1000 * config["num_stages"])

            return launch

    def silu_mul(hidden):
        gate, up = hidden.float().chunk(2, dim=-1)
        return torch.nn.functional.silu(gate) * up, None

    layers = "vllm.model_executor.layers"
    return {
        "vllm": {"__version__": "stand-in"},
        "vllm._custom_ops": {},
        "vllm.utils.deep_gemm": {
            "is_deep_gemm_supported": lambda: True,
            "fp8_gemm_nt": fp8_gemm_nt,
            "m_grouped_fp8_gemm_nt_contiguous": grouped,
            "mk_alignment_scope": contextlib.nullcontext,
        },
        f"{layers}.quantization.utils.fp8_utils": {
            "deepgemm_post_process_fp8_weight_block": lambda w, scale, block, use_e8m0: (w, scale),
            "per_token_group_quant_fp8": lambda x, group: (x, None),
            "silu_mul_per_token_group_quant_fp8_colmajor": silu_mul,
            "get_w8a8_block_fp8_configs": lambda n, k, block_n, block_k: None,
            "_w8a8_triton_block_scaled_mm": BlockwiseKernel(),
        },
        f"{layers}.fused_moe": {"override_config": override_config},
        f"{layers}.fused_moe.deep_gemm_utils": {
            "deepgemm_moe_permute": permute,
            "deepgemm_unpermute_and_reduce": gather,
        },
        f"{layers}.fused_moe.fused_moe": {
            "get_moe_configs": lambda experts, width, dtype, block_n, block_k: None,
            "get_default_config": lambda tokens, experts, width, k, top_k, dtype, block: DEFAULT_MOE,
            "fused_experts_impl": fused_experts_impl,
        },
    }


def install(monkeypatch, modules):
    """Each module by its dotted name, with the packages above it."""
    made = {}
    for name, contents in modules.items():
        parts = name.split(".")
        for depth in range(1, len(parts) + 1):
            if (prefix := ".".join(parts[:depth])) not in made:
                made[prefix] = ModuleType(prefix)
                monkeypatch.setitem(sys.modules, prefix, made[prefix])
                if depth > 1:
                    setattr(made[".".join(parts[: depth - 1])], parts[depth - 1], made[prefix])
        vars(made[name]).update(contents)


def use_gpu(monkeypatch, gpu=H100):
    monkeypatch.setattr(worker, "Worker", InProcess)
    monkeypatch.setattr(timer, "stopwatch", Clock)
    monkeypatch.setattr(stand, "gpu_of", lambda device: gpu)


def use_vllm(monkeypatch):
    install(monkeypatch, _vllm_modules())
    monkeypatch.setattr(torch, "ops", _Ops(torch.ops))
    monkeypatch.setenv("VLLM_USE_DEEP_GEMM", "0")
    vllm_ops._load.cache_clear()


class _Ops(SimpleNamespace):
    def __init__(self, real):
        super().__init__(_C=Operators, load_library=lambda file: None, _real=real)

    def __getattr__(self, name):
        return getattr(self._real, name)


NVJET = "nvjet_sm90_tst_384x32_64x4_2x1_v_bz_TNT"


def _at(address, dtype, *size):
    raw = (ctypes.c_char * (math.prod(size) * dtype.itemsize)).from_address(address)
    return torch.frombuffer(raw, dtype=dtype).view(size)


class _CublasLt:
    """For BF16. A layout is its own handle, and a matrix is column-major. The second of three proposals is best."""

    MatmulDescAttribute = SimpleNamespace(TRANSA="a", TRANSB="b")
    MatmulPreferenceAttribute = SimpleNamespace(MAX_WORKSPACE_BYTES=0)
    create = matmul_preference_create = matmul_preference_set_attribute = matmul_preference_destroy = lambda *given: 1

    class MatmulHeuristicResult:
        ptr = 0

        def __init__(self, size):
            pass

        def __getitem__(self, index):
            return SimpleNamespace(ptr=index)

    def matrix_layout_create(self, kind, rows, columns, leading):
        assert (kind, leading) == (14, rows)
        return columns, rows

    def matmul_desc_create(self, compute, scale):
        return {}

    def matmul_desc_set_attribute(self, operation, name, address, size):
        operation[name] = bool(_at(address, torch.int32, 1))

    def matmul_algo_get_heuristic(self, *given):
        _at(given[-1], torch.int32, 1)[0] = 3

    def matmul(self, handle, operation, alpha, a, a_size, b, b_size, beta, c, c_size, d, d_size, algorithm, *rest):
        a, b, d = (_at(address, torch.bfloat16, *size).T for address, size in ((a, a_size), (b, b_size), (d, d_size)))
        d.copy_((a.T if operation["a"] else a).float() @ (b.T if operation["b"] else b).float())
        ran(NVJET, (10_000, 9000, 12_000)[algorithm])


def use_blas(monkeypatch):
    """torch.mm takes 10 us, and 4 times that where K is ragged."""
    multiply = torch.mm

    def mm(x, w, out):
        multiply(x, w, out=out)
        ran(NVJET, 40_000 if len(w) % 8 else 10_000)

    monkeypatch.setattr(torch, "mm", mm)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(cublas.metadata, "version", lambda name: "stand-in")
    install(monkeypatch, {"nvmath.bindings": {"cublasLt": _CublasLt()}})
    cublas._handle.cache_clear()
    cublas._plan.cache_clear()


MMQ = "void mul_mat_q<(ggml_type)12, (int)128, (bool)0>(const char *, const int *)"


def _ggml_library(file):
    """A tensor is its own handle. A GEMM takes 40 us in the build called old, and 30 us in the other."""

    def new_tensor(context, kind, columns, rows):
        return SimpleNamespace(kind=gguf.GGMLQuantizationType(kind), rows=rows, columns=columns)

    def values(tensor):
        return gguf.dequantize(np.frombuffer(tensor.raw, np.uint8).reshape(tensor.rows, -1), tensor.kind)

    def compute(backend, graph):
        (out,) = graph
        out.raw = (values(out.x) @ values(out.w).T).tobytes()
        ran(MMQ, 40_000 if BUILD[0].name == "old" else 30_000)

    functions = {name: lambda *given: 1 for name in ggml._SIGNATURES} | {
        "ggml_new_tensor_2d": new_tensor,
        "ggml_mul_mat": lambda context, w, x: SimpleNamespace(w=w, x=x),
        "ggml_new_graph": lambda context: [],
        "ggml_build_forward_expand": lambda graph, out: graph.append(out),
        "ggml_backend_tensor_set": lambda tensor, at, offset, size: setattr(tensor, "raw", ctypes.string_at(at, size)),
        "ggml_backend_tensor_get": lambda tensor, at, offset, size: ctypes.memmove(at, tensor.raw, size),
        "ggml_backend_graph_compute": compute,
    }
    return SimpleNamespace(**functions)


def use_ggml(monkeypatch, folder):
    builds = [folder / "old", folder / "new"]
    for build in builds:
        (build / "bin").mkdir(parents=True)
        (build / "bin/libggml-cuda.so").touch()
    monkeypatch.setattr(ggml, "ctypes", SimpleNamespace(CDLL=_ggml_library))
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setenv("GGML_CUDA_DISABLE_GRAPHS", "1")
    return builds
