"""Finds tuning tables among the files that a user points at, and reads the JSON ones."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path as File
from typing import Any

from auditor.errors import InputError, read_text

MAX_TABLE_BYTES = 64 << 20
MAX_SETTING = 1 << 16
Config = dict[str, Any]  # the arguments of a Triton kernel, such as BLOCK_SIZE_M
_SETTINGS = re.compile(r"BLOCK_(SIZE_)?[MNK]|NUM_KSPLIT|SPLIT_K|GROUP_SIZE_M|num_warps|num_stages")
_BACKUP = re.compile(
    r"^\.[^.]|~$|back_?up|(?<![a-z])(bak|bkp|old|orig|original|copy|prev|previous|saved|archived?)(?![a-z])",
    re.IGNORECASE,
)


@dataclass
class Faults:
    """Each is one line that starts with a file's name."""

    errors: list[str] = field(default_factory=list)  # the table's choices are unknown, so the audit cannot pass
    remarks: list[str] = field(default_factory=list)  # the choices are known, though perhaps not those intended


@dataclass(frozen=True)
class Found:
    file: File
    is_backup: bool  # by its own name, or that of a folder between it and the place that the user gave


def find(place: File, faults: Faults) -> list[Found]:
    """The files at a place, which is a file, a folder, or a shell-style pattern for either."""
    tops = [place] if os.path.lexists(place) else sorted(map(File, glob.glob(str(place))))
    return [
        Found(file, any(_BACKUP.search(part) for part in (top.name, *file.relative_to(top).parts)))
        for top in tops
        for file in (_walk(top, faults) if top.is_dir() else [top])
    ]


def _walk(top: File, faults: Faults) -> Iterator[File]:
    def unreadable(error: OSError) -> None:
        faults.errors.append(f"{error.filename}: {error.strerror}")

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders.sort()
        yield from (File(folder, name) for name in sorted(names) if name.endswith((".json", ".csv")))


def without_backups(found: Iterable[Found], own_folders: re.Pattern[str], faults: Faults) -> list[File]:
    """Leaves out the tables of one format that the library would not load.

    Those are backups, and tables in a folder below other tables, unless it is one of the library's `own_folders`.
    """
    # A file that is reached by two ways counts once, and as a backup only if it is one by both.
    by_target = {os.path.realpath(each.file): each for each in sorted(found, key=lambda each: not each.is_backup)}
    distinct = list(by_target.values())
    live = [each.file for each in distinct if not each.is_backup] or [each.file for each in distinct]
    folders = {file.parent for file in live}
    loaded = {
        folder
        for folder in folders
        if all(own_folders.fullmatch(folder.relative_to(above).as_posix()) for above in folders & set(folder.parents))
    }
    files = [file for file in live if file.parent in loaded]
    kept = {file.name: file for file in files}
    for file in sorted({each.file for each in distinct} - set(files)):
        used = f", in favour of {kept[file.name]}" if file.name in kept else ""
        faults.remarks.append(f"{file}: ignored as a backup{used}")
    return files


def two_tables(first: object, second: object) -> str:
    return f"{second}: differs from {first}, which is for the same shapes; give only the one that the server loads"


def read_configs(file: File, required: Iterable[str]) -> dict[str, Config]:
    """A JSON object of Triton configurations, as the file spells them."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(values := dict(pairs)) < len(pairs):
            raise InputError(f"{file}: duplicate key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r}")
        return values

    try:
        configs = json.loads(read_text(file, MAX_TABLE_BYTES), object_pairs_hook=unique)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{file}: not valid JSON: {error}") from None
    if not isinstance(configs, dict):
        raise InputError(f"{file}: not a JSON object")
    configs.pop("triton_version", None)
    if not configs:
        raise InputError(f"{file}: has no entries")
    for key, config in configs.items():
        if not isinstance(config, dict):
            raise InputError(f"{file}: {key!r} is not a JSON object")
        for name in required:
            if name not in config and name.replace("_SIZE", "") not in config:  # some kernels say BLOCK_M
                raise InputError(f"{file}: {key!r} has no {name}")
        for name in filter(_SETTINGS.fullmatch, config):
            least = 0 if name == "num_stages" else 1
            if type(config[name]) is not int or not least <= config[name] <= MAX_SETTING:
                raise InputError(f"{file}: {key!r} needs a positive whole number for {name}")
    return configs
