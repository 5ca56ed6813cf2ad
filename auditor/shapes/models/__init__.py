"""A model's weights as one rank holds them, from a config, a checkpoint's folder, a Hub id or a GGUF file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from auditor.errors import InputError
from auditor.model.weight import Hypothesis
from auditor.shapes.models import hub
from auditor.shapes.models.checkpoints import Tensor, read_headers, unpacked
from auditor.shapes.models.classes import from_class
from auditor.shapes.models.config import Config, read_json
from auditor.shapes.models.layouts import from_config, with_defaults
from auditor.shapes.models.parts import Model, NotUnderstood, Unsupported
from auditor.shapes.models.sharding import Indivisible, shard
from auditor.shapes.models.tensors import from_tensors

Reading = Callable[[Config], Model | None]  # None where the source has nothing to read


def hypotheses(source: str | Path, tp: int | None = None, ep: int | None = None) -> tuple[Hypothesis, ...]:
    """The ways in which a model may have run: with the given sizes, or else with each that divides it, 1 first."""
    path = Path(source)
    try:
        readings: Sequence[Reading]
        if hub.is_hub_id(str(source)):
            config_file, name = hub.fetch_config(str(source)), str(source)
            readings = (from_config, lambda config: _from_headers(hub.fetch_headers(name), config), from_class)
        elif gguf_file := _gguf_file(path):
            from auditor.shapes.models.gguf_files import from_gguf

            return (from_gguf(gguf_file),)
        elif path.is_dir() or path.suffix == ".safetensors":
            folder = path if path.is_dir() else path.parent
            config_file, name = folder / "config.json", folder.resolve().name
            readings = (lambda config: _from_headers(read_headers(folder), config), from_config, from_class)
        else:
            config_file, name, readings = path, path.name, (from_config, from_class)
        return shard(_first_understood(readings, Config.of(config_file, read_json(config_file))), name, tp, ep)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}") from None
    except (NotUnderstood, Indivisible) as error:
        raise InputError(f"{source}: {error}") from None


def _gguf_file(path: Path) -> Path | None:
    """The file itself, or the one model in a folder that has no config."""
    if not path.is_dir():
        with path.open("rb") as file:
            return path if file.read(4) == b"GGUF" else None
    if (path / "config.json").exists():
        return None
    models = [file for file in path.glob("*.gguf") if "-of-" not in file.name or "-00001-of-" in file.name]
    if len(models) != 1:
        found = f"{len(models)} GGUF models; name one" if models else "no config.json or GGUF file"
        raise InputError(f"{path}: holds {found}")
    return models[0]


def _from_headers(tensors: dict[str, Tensor], config: Config) -> Model | None:
    return from_tensors(unpacked(tensors, config), with_defaults(config)) if tensors else None


def _first_understood(readings: Sequence[Reading], config: Config) -> Model:
    causes = []
    for reading in readings:
        try:
            if model := reading(config):
                return model
        except Unsupported as error:
            causes = [str(error)]
            break
        except NotUnderstood as error:
            causes.append(str(error))
    raise NotUnderstood(f"{'; '.join(dict.fromkeys(causes))}. You can list its weights with --weight instead")
