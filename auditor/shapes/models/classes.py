"""Builds a model from its own class in transformers, with no memory for its weights, and reads their shapes.

Only classes that ship with transformers are used. A model's own code is never run.
"""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from auditor.shapes.models.config import Config
from auditor.shapes.models.parts import Model, NotUnderstood
from auditor.shapes.models.tensors import from_tensors

INSTALL = "pip install 'gemm-dispatch-auditor[models]'"
# These keys can name code or kernels on the Hub. The quantisation changes no shape.
_UNSAFE_KEYS = ("auto_map", "implementation", "custom_", "kernel", "quantization_config")


def from_class(config: Config) -> Model:
    with _quiet_and_offline():
        settings, shapes = _build(config)
    return from_tensors(shapes, Config(config.path, settings, config.whole))


def _build(config: Config) -> tuple[dict[str, Any], dict[str, tuple[int, ...]]]:
    """The decoder's settings, with its class's defaults, and the shapes of its weights."""
    import torch
    from transformers import CONFIG_MAPPING, MODEL_FOR_CAUSAL_LM_MAPPING, AutoModel, AutoModelForCausalLM

    described = config.whole if str(config.whole.get("model_type")) in CONFIG_MAPPING else config.values
    model_type = str(described.get("model_type"))
    if model_type not in CONFIG_MAPPING:
        raise NotUnderstood("transformers has no class for it")
    try:
        decoder = CONFIG_MAPPING[model_type].from_dict(_safe(described)).get_text_config(decoder=True)
        settings = decoder.to_dict()
        if decoder.is_encoder_decoder or settings.get("is_encoder_decoder"):
            raise NotUnderstood("it is not a decoder alone")
        builder = AutoModelForCausalLM if type(decoder) in MODEL_FOR_CAUSAL_LM_MAPPING else AutoModel
        with torch.device("meta"):
            model = builder.from_config(decoder, trust_remote_code=False, attn_implementation="eager")
    except NotUnderstood:
        raise
    except Exception as error:  # a class raises whatever its arithmetic does on a bad config
        cause = " ".join(str(error).split())[:120]
        raise NotUnderstood(f"transformers cannot build it ({type(error).__name__}: {cause})") from None
    weights = model.named_parameters(remove_duplicate=False)
    return settings, {name.removesuffix(".weight"): tuple(weight.shape) for name, weight in weights}


def _safe(values: Any) -> Any:
    if isinstance(values, list):
        return list(map(_safe, values))
    if not isinstance(values, dict):
        return values
    if values.keys() == {"__float__"}:  # how transformers saves infinity
        return float(values["__float__"])
    return {key: _safe(value) for key, value in values.items() if not _is_unsafe(key, value)}


def _is_unsafe(key: str, value: Any) -> bool:
    return isinstance(value, str | dict | list) and any(word in key for word in _UNSAFE_KEYS)


@contextmanager
def _quiet_and_offline() -> Iterator[None]:
    """Some classes fetch kernels from the Hub as they are built, unless USE_HUB_KERNELS forbids it."""
    before = os.environ.get("USE_HUB_KERNELS")
    os.environ["USE_HUB_KERNELS"] = "NO"
    try:
        with warnings.catch_warnings(action="ignore"):
            import torch  # noqa: F401
            from transformers.utils import logging

            verbosity = logging.get_verbosity()
            logging.set_verbosity(logging.CRITICAL)
            try:
                yield
            finally:
                logging.set_verbosity(verbosity)
    except ImportError as error:
        raise NotUnderstood(f"reading its class needs {error.name or 'transformers'}: {INSTALL}") from None
    finally:
        if before is None:
            del os.environ["USE_HUB_KERNELS"]
        else:
            os.environ["USE_HUB_KERNELS"] = before
