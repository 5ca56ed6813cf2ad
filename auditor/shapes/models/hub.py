"""A model on the Hugging Face Hub. Only its config and its headers are fetched."""

import re
from pathlib import Path

from auditor.errors import InputError
from auditor.shapes.models.checkpoints import Tensor
from auditor.shapes.models.classes import INSTALL
from auditor.shapes.models.parts import NotUnderstood


def is_hub_id(source: str) -> bool:
    """Whether it has the form owner/name, and is no attempt at a local path."""
    found = re.fullmatch(r"(\w[\w.-]*)/[\w.-]+", source)
    return bool(found) and not source.endswith((".json", ".gguf", ".safetensors")) and not Path(source).exists()


def fetch_config(repository: str) -> Path:
    """From the Hub's cache if it is there, as it is where the model was served."""
    try:
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
    except ImportError:
        raise InputError(f"{repository}: no such file or folder; for a model on the Hub, {INSTALL}") from None
    try:
        cached = try_to_load_from_cache(repository, "config.json")
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, "config.json"))
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        raise InputError(
            f"{repository}: no such file or folder, and the Hub gave no config ({_cause(error)})"
        ) from None


def fetch_headers(repository: str) -> dict[str, Tensor]:
    from huggingface_hub import get_safetensors_metadata
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            files = get_safetensors_metadata(repository).files_metadata.values()
    except Exception as error:
        raise NotUnderstood(f"the Hub gave no safetensors headers ({_cause(error)})") from None
    return {name: Tensor(info.dtype, tuple(info.shape)) for file in files for name, info in file.tensors.items()}


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:100]}"
