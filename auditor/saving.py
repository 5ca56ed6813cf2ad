"""Writes a file whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.errors import InputError


def check_output(output: Path, inputs: Iterable[Path]) -> None:
    if output.is_dir() or not output.parent.is_dir():
        raise InputError(f"{output}: {'is a directory' if output.is_dir() else 'its directory does not exist'}")
    for each in (each for each in inputs if each.exists() and output.exists()):
        if output.samefile(each):
            raise InputError(f"{output}: is an input, and would be overwritten")
        if output.resolve().is_relative_to(each.resolve()) and output.suffix not in (".md", ".html", ".txt"):
            raise InputError(f"{output}: exists in {each}, which is an input; write elsewhere, or remove it first")


@contextmanager
def replacing(output: Path) -> Iterator[Path]:
    """Yield a new file's path; it takes the place of `output` once the block has ended well."""
    try:
        if output.exists() and not output.is_file():  # a pipe or a device cannot be replaced
            yield output
            return
        target = output.resolve()
        with tempfile.TemporaryDirectory(prefix=".audit-", dir=target.parent) as folder:
            yield (draft := Path(folder, "draft"))
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"{output}: cannot write: {error.strerror or error}") from None
