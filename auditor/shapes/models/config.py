"""A Hugging Face config.json, with sizes that are checked as they are read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from auditor.errors import InputError, quoted_line, read_text
from auditor.shapes.models.parts import NotUnderstood

MAX_CONFIG_BYTES = 16 << 20
MAX_SIZE = 1 << 31
MAX_LAYERS = 1000
TEXT_MODEL_KEYS = ("text_config", "llm_config", "language_config")  # where a multimodal config keeps its decoder
# What other architectures call a setting.
SPELLINGS = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "attention_heads", "num_heads"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size"),
    "num_experts": ("num_local_experts", "n_routed_experts", "moe_num_experts"),
    "num_experts_per_tok": ("experts_per_token", "moe_topk", "moe_k", "top_k_experts"),
    "n_shared_experts": ("num_shared_experts", "moe_num_shared_experts"),
    "shared_expert_intermediate_size": ("moe_shared_expert_intermediate_size", "shared_intermediate_size"),
    "first_k_dense_replace": ("num_dense_layers",),
    "layer_types": ("layers_block_type",),
    "mamba_n_heads": ("mamba_num_heads",),
    "mamba_d_head": ("mamba_head_dim",),
    "mamba_d_state": ("ssm_state_size", "state_size"),
    "mamba_n_groups": ("n_groups",),
    "mamba_expand": ("expand",),
    "mamba_dt_rank": ("time_step_rank",),
}
# Backends pad quantised experts to whole tiles: vLLM 0.26 to as much as 256 for MXFP4, and the others to 128.
MXFP4_ALIGNMENT, QUANTISED_ALIGNMENT = 256, 128


def read_json(path: Path, limit_bytes: int = MAX_CONFIG_BYTES) -> dict[str, Any]:
    try:
        values = json.loads(read_text(path, limit_bytes))
    except json.JSONDecodeError as error:
        where = quoted_line(error.doc, error.lineno)
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}{where}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or holds too long a number, to be a config") from None
    if not isinstance(values, dict):
        raise InputError(f"{path}: a model config is a JSON object")
    return values


@dataclass(frozen=True)
class Config:
    """The settings of the language model. Methods take a key of SPELLINGS for any of its spellings."""

    path: Path
    values: Mapping[str, Any]
    whole: Mapping[str, Any]  # the file, which for a multimodal model also describes its other parts
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of its class, for the keys that it leaves out

    @classmethod
    def of(cls, path: Path, whole: Mapping[str, Any]) -> "Config":
        outer = whole["thinker_config"] if isinstance(whole.get("thinker_config"), dict) else whole
        nested = (outer[key] for key in TEXT_MODEL_KEYS if isinstance(outer.get(key), dict))
        return cls(path, next(nested, whole), whole)

    @property
    def model_type(self) -> str:
        return str(self.values.get("model_type") or self.whole.get("model_type") or "")

    @property
    def quantisation(self) -> Mapping[str, Any]:
        settings = self.whole.get("quantization_config") or self.values.get("quantization_config")
        return settings if isinstance(settings, dict) else {}

    @property
    def expert_alignment(self) -> int:
        if not self.quantisation:
            return 1
        is_mxfp4 = self.model_type == "gpt_oss" or self.quantisation.get("quant_method") in ("mxfp4", "quark")
        return MXFP4_ALIGNMENT if is_mxfp4 else QUANTISED_ALIGNMENT

    def get(self, key: str) -> Any:
        """None for a key that is null, or that neither the file nor the class has."""
        given = [self.values[name] for name in (key, *SPELLINGS.get(key, ())) if name in self.values]
        return next((value for value in given if value is not None), None) if given else self.defaults.get(key)

    def _refuse(self, key: str, kind: str) -> InputError:
        spelled = next((name for name in (key, *SPELLINGS.get(key, ())) if name in self.values), key)
        return InputError(f"{self.path}: {spelled} must be {kind}, not {json.dumps(self.get(key))[:40]}")

    def count(self, key: str) -> int:
        """A size that may be zero. Null, or no such key, is zero too."""
        value = self.get(key)
        if isinstance(value, list) and value and all(each == value[0] for each in value):  # one for each layer
            value = value[0]
        elif isinstance(value, list):
            raise NotUnderstood(f"{key} differs from layer to layer")
        if value is not None and (type(value) not in (int, float) or not 0 <= value < MAX_SIZE or value % 1):
            raise self._refuse(key, "a positive whole number")
        return int(value or 0)

    def size(self, key: str) -> int:
        if self.get(key) is None:
            raise NotUnderstood(f"it has no {key}")
        if not self.count(key):
            raise self._refuse(key, "a positive whole number")
        return self.count(key)

    def optional_size(self, key: str) -> int | None:
        return None if self.get(key) is None else self.size(key)

    def listed(self, key: str) -> list[Any] | None:
        value = self.get(key)
        if value is not None and not isinstance(value, list):
            raise self._refuse(key, "a list")
        return value

    def for_layer(self, key: str, index: int) -> Any:
        """From a list with a value for each layer; None where there is no list."""
        values = self.listed(key)
        if values and index >= len(values):
            raise InputError(f"{self.path}: {key} has {len(values)} values, which is fewer than there are layers")
        return values[index] if values else None

    @property
    def layer_count(self) -> int | None:
        count = self.optional_size("num_hidden_layers")
        if count and count > MAX_LAYERS:
            raise InputError(f"{self.path}: more layers than the limit of {MAX_LAYERS:,}")
        return count
