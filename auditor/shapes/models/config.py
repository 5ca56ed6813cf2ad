"""A Hugging Face config.json, with sizes that are checked as they are read."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from auditor.errors import InputError, quoted_line, read_text

MAX_CONFIG_BYTES = 16 << 20
MAX_SIZE = 1 << 31
MAX_LAYERS = 10_000
TEXT_MODEL_KEYS = ("text_config", "llm_config", "language_config")  # where a multimodal config keeps its decoder


class NotStated(Exception):
    """The config alone does not settle the layout. Its class in transformers may."""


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
    """The settings of the language model. Where a method takes several keys, they are spellings of one setting."""

    path: Path
    values: Mapping[str, Any]
    whole: Mapping[str, Any]  # the file, which for a multimodal model also describes its other parts

    @classmethod
    def read(cls, path: Path) -> "Config":
        whole = read_json(path)
        nested = (whole[key] for key in TEXT_MODEL_KEYS if isinstance(whole.get(key), dict))
        return cls(path, next(nested, whole), whole)

    @property
    def model_type(self) -> str:
        return str(self.values.get("model_type") or self.whole.get("model_type") or "")

    @property
    def quantisation(self) -> str:
        settings = self.whole.get("quantization_config") or self.values.get("quantization_config")
        return str(settings.get("quant_method", "")) if isinstance(settings, dict) else ""

    def with_defaults(self, defaults: Mapping[str, Any]) -> "Config":
        return replace(self, values={**defaults, **self.values})

    def optional_size(self, *keys: str, least: int = 1) -> int | None:
        key = next((key for key in keys if self.values.get(key) is not None), None)
        if key is None:
            return None
        value = self.values[key]
        if type(value) not in (int, float) or not least <= value < MAX_SIZE or value % 1:
            raise InputError(f"{self.path}: {key} must be a positive whole number, not {json.dumps(value)[:40]}")
        return int(value)

    def size(self, *keys: str, least: int = 1) -> int:
        value = self.optional_size(*keys, least=least)
        if value is None:
            raise NotStated(f"no {keys[0]}")
        return value

    def count(self, *keys: str) -> int:
        """A size that may be zero, or null for none."""
        if not any(key in self.values for key in keys):
            raise NotStated(f"no {keys[0]}")
        return self.optional_size(*keys, least=0) or 0

    def listed(self, key: str) -> list[Any] | None:
        value = self.values.get(key)
        if value is not None and not isinstance(value, list):
            raise InputError(f"{self.path}: {key} must be a list, not {json.dumps(value)[:40]}")
        return value

    @property
    def layer_count(self) -> int | None:
        count = self.optional_size("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        if count and count > MAX_LAYERS:
            raise InputError(f"{self.path}: more layers than the limit of {MAX_LAYERS:,}")
        return count
