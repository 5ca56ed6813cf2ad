"""A model's weights, as one rank holds them."""

from pathlib import Path

from auditor.errors import InputError
from auditor.libraries.ggml.kernels import TYPES
from auditor.model.weight import Hypothesis, Weight
from auditor.shapes.models.config import Config, NotStated
from auditor.shapes.models.layouts import from_config
from auditor.shapes.models.sharding import shard


def hypotheses(source: str | Path, tp: int | None = None, ep: int | None = None) -> tuple[Hypothesis, ...]:
    """The ways in which a model may have run: with the given sizes, or else with each that divides it, 1 first."""
    path = Path(source)
    path = path / "config.json" if path.is_dir() else path
    try:
        with path.open("rb") as file:
            if file.read(4) == b"GGUF":
                return (Hypothesis(path.name, _gguf(path)),)
        return shard(from_config(Config.read(path), Path(source).name), tp, ep)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except NotStated as error:
        raise InputError(f"{path}: {error}") from None


def read_model(path: Path, tp: int = 1) -> tuple[Weight, ...]:  # LEGACY
    return hypotheses(path, tp)[0].weights


def _gguf(path: Path) -> tuple[Weight, ...]:
    from gguf import GGUFReader

    try:
        reader = GGUFReader(path)
    except (ValueError, IndexError, KeyError, OverflowError, MemoryError) as error:
        raise InputError(f"{path}: not a whole GGUF file: {error}") from None
    if (parts := reader.get_field("split.count")) and parts.contents() > 1:
        raise InputError(f"{path}: one part of a split model lists only some weights; merge it with llama-gguf-split")
    matrices = (tensor for tensor in reader.tensors if len(tensor.shape) > 1)
    return tuple({Weight(int(t.shape[1]), int(t.shape[0]), dtype=TYPES.get(t.tensor_type, "other")) for t in matrices})
