"""The names that expressions can use."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from auditor.libraries import FAMILIES, LIBRARIES, PACKAGES
from auditor.model.path import Path
from auditor.model.step import Phase
from auditor.policy.expressions import NUMBER, TEXT, TRUTH, Vocabulary
from auditor.policy.words import Architectures, NumberTypes, Sites, Words

# What a policy's paths and kernels can say of the problem, and of the choice, with the type of each.
GEMM_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("dtype", "x_dtype", "out_dtype", "scaling", "layout"), str | None),
    "grouped": bool | None,
}
PATH_FIELDS: dict[str, Any] = {
    field.name: field.type for field in dataclasses.fields(Path) if field.name not in ("label", "shared_bytes")
}
EXPERT_NAMES = frozenset(["experts", "top_k", "pairs", "rows_per_expert"])
TABLE_NAMES = frozenset(["in_table", "matches_table", "past_last_bucket"])
# These follow from M, N and K, so they differ among the shapes that a launch may have had.
SHAPE_NAMES = frozenset(["m", "n", "k", "pairs", "rows_per_expert", "tflops", "gb_per_s"])

_KINDS: dict[Any, str] = {int | None: NUMBER, bool | None: TRUTH}
TYPES = {
    **{name: _KINDS.get(kind, TEXT) for name, kind in (PATH_FIELDS | GEMM_FIELDS).items()},
    **dict.fromkeys(sorted(SHAPE_NAMES | EXPERT_NAMES), NUMBER),
    **dict.fromkeys(("batch", "element_bytes", "tokens", "workgroups", "threads", "sms", "helpers"), NUMBER),
    **dict.fromkeys(("duration_us", "helper_us", "quantiser_us", "time_share", "slowdown"), NUMBER),
    **dict.fromkeys(("paths_for_shape", "paths_for_weight"), NUMBER),
    **dict.fromkeys(("path", "name", "arch", "gpu", "site", "phase"), TEXT),
    **dict.fromkeys(("bias", *sorted(TABLE_NAMES)), TRUTH),
}
# A library with number types of its own scales them in its own way, which goes by the library's name.
_OWN_SCALINGS = [name for name, library in zip(PACKAGES, LIBRARIES, strict=True) if library.number_types]


def vocabulary(own_families: Iterable[str] = ()) -> Vocabulary:
    words = {
        "family": Words([*FAMILIES, *own_families]),
        **dict.fromkeys(("dtype", "x_dtype", "out_dtype"), NumberTypes()),
        "scaling": Words(["block", "tensor", *_OWN_SCALINGS]),
        "math": Words(["tensor", "simt"]),
        "layout": Words(["nn", "nt", "tn", "tt", "preshuffled"]),
        "cache_modifier": Words([".ca", ".cg", ".cs", ".cv", "none"]),
        "arch": Architectures(),
        "site": Sites(),
        "phase": Words([Phase.PREFILL, Phase.DECODE]),
    }
    return Vocabulary(TYPES, words, dict.fromkeys(EXPERT_NAMES, "grouped"))
