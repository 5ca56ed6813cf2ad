"""What a tuning table prescribes."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any, Protocol

from auditor.errors import InputError, read_text
from auditor.model.bounds import Bounds
from auditor.model.group import Group

MAX_TABLE_BYTES = 64 << 20


@dataclass(frozen=True)
class Entry:
    """The choice for one weight over a range of M."""

    m: Bounds
    choices: list[dict[str, Any]] = field(default_factory=list)  # path fields; several if releases read it differently
    missing: str = ""  # the file or row that would have held a tuned choice
    stops_at: tuple[str, int] | None = None  # the file, and its last bucket, which this range is past
    workgroups: Callable[[int], int] | None = None  # for a given M


class Table(Protocol):
    problems: list[str]

    def entries(self, group: Group, n: int, k: int, m: Bounds) -> list[Entry]:
        """Entries that together cover `m`, or none if this table says nothing about the launch."""

    def covers(self, group: Group) -> bool: ...


def read_configs(file: File, required: tuple[str, ...]) -> dict[str, dict[str, Any]]:
    """A JSON object of Triton configurations."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        keys = [key for key, _ in pairs]
        if len(set(keys)) < len(keys):
            raise InputError(f"{file}: duplicate key {next(key for key in keys if keys.count(key) > 1)!r}")
        return dict(pairs)

    try:
        configs = json.loads(read_text(file, MAX_TABLE_BYTES), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON: {error}") from None
    if not isinstance(configs, dict):
        raise InputError(f"{file}: not a JSON object")
    configs.pop("triton_version", None)
    for key, config in configs.items():
        if not isinstance(config, dict):
            raise InputError(f"{file}: {key!r} is not a JSON object")
        for name in (*required, *config.keys() & {"NUM_KSPLIT", "GROUP_SIZE_M", "num_warps", "num_stages"}):
            if type(config.get(name)) is not int or config[name] < (name != "num_stages"):
                raise InputError(f"{file}: {key!r} needs a positive whole number for {name}")
    return configs
