"""llama.cpp. It marks nothing, and each GEMM's own quantiser gives M, so these kernels only outline the layer."""

from auditor.frameworks.framework import Framework
from auditor.libraries.names import identifier
from auditor.model.gpu import Gpu
from auditor.model.kernel import Kernel, Role
from auditor.model.signature import Signature

_ROLES = {
    **dict.fromkeys(("rms_norm_f32", "norm_f32"), Role.PLAIN_NORM),
    **dict.fromkeys(("rope_norm", "rope_neox", "rope_multi", "rope_vision"), Role.ROTARY),
    **dict.fromkeys(("unary_gated_op_kernel", "swiglu_oai_kernel"), Role.ACTIVATION),
    **dict.fromkeys(("ssm_conv_f32", "ssm_conv_long_token_f32", "ssm_scan_f32", "ssm_scan_f32_group"), Role.RECURRENT),
}


def decode(name: str, launch: Signature, gpu: Gpu) -> Kernel | None:
    role = _ROLES.get(identifier(name))
    return None if role is None else Kernel(role)


FRAMEWORK = Framework("llama.cpp", decode, telltale=r"ggml_type|quantize_q8_1|k_bin_bcast|dequantize_block_q")
