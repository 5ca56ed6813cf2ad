"""Opens a trace whether or not it is compressed."""

import gzip
import io
import lzma
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.errors import InputError

COMPRESSED_SUFFIXES = (".gz", ".xz")
HEAD_BYTES = 1 << 20
MAX_EXPANSION = 500  # real traces expand 5 to 60 times
ALWAYS_ALLOWED_BYTES = 1 << 30
MAX_UNPACKED_BYTES = 256 << 30


@contextmanager
def _open(path: Path) -> Iterator[io.BufferedIOBase]:
    with path.open("rb") as raw:
        magic = raw.peek(6)
        try:
            if magic.startswith(b"\x1f\x8b"):
                yield gzip.GzipFile(fileobj=raw)
            else:
                yield lzma.LZMAFile(raw) if magic.startswith(b"\xfd7zXZ\0") else raw
        except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"truncated or damaged archive: {error}") from None


def head(path: Path, size: int = HEAD_BYTES) -> bytes:
    with _open(path) as file:
        return file.read(size)


def head_text(path: Path) -> str:
    return head(path).decode("utf-8-sig", errors="replace")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a decompressed copy in the system's temporary folder."""
    with _open(path) as file:
        if isinstance(file, io.BufferedReader):
            yield path
            return
        limit_bytes = min(max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size), MAX_UNPACKED_BYTES)
        with tempfile.TemporaryDirectory(prefix="audit-") as folder:
            copy = Path(folder, "trace")
            with copy.open("wb") as out:
                while block := file.read(1 << 22):
                    if out.tell() + len(block) > limit_bytes:
                        raise InputError(f"expands past the limit of {limit_bytes >> 20:,} MiB; decompress it first")
                    out.write(block)
            yield copy
