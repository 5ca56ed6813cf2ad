"""What to do about llama.cpp's GEMMs where they are slow. Checked against llama.cpp f5e6915c2."""

from functools import lru_cache

from auditor.libraries.advising import Advice, Remedy
from auditor.libraries.names import CACHED_NAMES, normalise, template_args
from auditor.model.group import Group
from auditor.model.step import Place

_HAS_FUSION_AT = {"mul_mat_vec_q": 2, "mul_mat_vec_f": 4}  # among each kernel's template arguments

FRAMEWORK = "llama.cpp"  # ggml also chooses when to call a BLAS library, so its advice covers those launches too
ADVICE = (
    Advice(
        ("launch-loop",),
        Remedy(
            "MMQ multiplies all experts in one launch. Upgrade llama.cpp, or build it with -DGGML_CUDA_FORCE_MMQ=ON "
            "and without GGML_CUDA_FORCE_CUBLAS."
        ),
    ),
    Advice(
        ("cliff", "one-shape-two-paths"),
        Remedy("Compare builds of llama.cpp with -DGGML_CUDA_FORCE_MMQ=ON and with -DGGML_CUDA_FORCE_CUBLAS=ON."),
    ),
)


def hides_work(group: Group) -> bool:
    """A fused vector kernel adds a bias, or at an MLP's input also multiplies by the gate's weight."""
    may_be_gated = not group.site or group.site.place in (Place.MLP_IN, Place.EXPERTS_IN, Place.OTHER)
    return may_be_gated and _has_fusion(group.launch.name)


@lru_cache(CACHED_NAMES)
def _has_fusion(kernel: str) -> bool:
    name = normalise(kernel)
    return any(template_args(name, function)[at : at + 1] == ["true"] for function, at in _HAS_FUSION_AT.items())
