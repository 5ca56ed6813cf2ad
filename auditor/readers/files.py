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
ALWAYS_ALLOWED_BYTES = 512 << 20
MAX_UNPACKED_BYTES = 256 << 30


@contextmanager
def _decompressed(raw: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    magic = raw.peek(6)
    try:
        if magic.startswith((b"\x1f\x8b", b"\xfd7zXZ\0")):
            with gzip.GzipFile(fileobj=raw) if magic[0] == 0x1F else lzma.LZMAFile(raw) as file:
                yield file
        else:
            yield raw
    except (EOFError, lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"truncated or damaged archive: {error}") from None


def head(path: Path, size: int = HEAD_BYTES) -> bytes:
    with path.open("rb") as raw, _decompressed(raw) as file:
        return file.read(size)


def head_text(path: Path) -> str:
    return head(path).decode("utf-8-sig", errors="replace")


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or a decompressed copy in the system's temporary folder."""
    with path.open("rb") as raw, _decompressed(raw) as file:
        if file is raw:
            yield path
            return
        with tempfile.TemporaryDirectory(prefix="audit-") as folder:
            copy = Path(folder, "trace")
            with copy.open("wb") as out:
                while block := file.read(1 << 22):
                    limit_bytes = min(max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * raw.tell()), MAX_UNPACKED_BYTES)
                    if out.tell() + len(block) > limit_bytes:
                        raise InputError(f"expands past the limit of {limit_bytes >> 20:,} MiB; decompress it first")
                    out.write(block)
            yield copy
