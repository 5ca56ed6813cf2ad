"""Writes a file whole or not at all, and never over an input."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from auditor.errors import InputError

MAX_LINKS = 40  # in a row, as in Linux
_REPORT_SUFFIXES = (".md", ".html", ".txt")  # no reader looks for these in a folder


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    """Raise InputError if `output` cannot be made, or is one of these files, or an input in one of these folders."""
    if os.path.isdir(output):
        raise InputError(f"{output}: is a directory")
    if not os.path.isdir(output.parent):
        raise InputError(f"{output}: its directory does not exist")
    if not is_replaced(output):
        return
    for each in inputs:
        if _is_same(output, each):
            raise InputError(f"{output}: is an input, and would be overwritten")
        if output.resolve().suffix not in _REPORT_SUFFIXES and any(_is_same(output, file) for file in _under(each)):
            raise InputError(f"{output}: exists in {each}, which is an input; write elsewhere, or remove it first")


def is_replaced(output: Path) -> bool:
    """Whether writing here takes the place of a file."""
    return os.path.isfile(output) and _descriptor(output) is None


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a new file's path; it takes the place of `output` once the block has ended well."""
    descriptor = _descriptor(output)
    is_stream = descriptor is not None or (os.path.exists(output) and not os.path.isfile(output))
    target = Path(os.path.realpath(output))
    try:
        with tempfile.TemporaryDirectory(prefix=".audit-", dir=None if is_stream else target.parent) as folder:
            yield (draft := Path(folder, "draft"))
            if is_stream:
                _send(draft, output if descriptor is None else os.dup(descriptor))
                return
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"{output}: cannot write: {error.strerror or error}") from None


def _send(draft: Path, stream: Path | int) -> None:
    with suppress(BrokenPipeError), draft.open("rb") as source, open(stream, "wb") as target:
        shutil.copyfileobj(source, target)


def _descriptor(output: Path) -> int | None:
    """The open file that a name such as /dev/stdout stands for. Opening it anew would erase what it holds."""
    for _ in range(MAX_LINKS):
        if os.path.realpath(output.parent) == os.path.realpath("/dev/fd") and output.name.isdecimal():
            return int(output.name)
        if not os.path.islink(output):
            break
        output = output.parent / output.readlink()
    return None


def _is_same(one: Path, other: Path) -> bool:
    return os.path.exists(other) and os.path.samefile(one, other)


def _under(folder: Path) -> Iterator[Path]:
    """The files in a folder, through links; nothing for a file."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        yield from (Path(parent, name) for name in names)
