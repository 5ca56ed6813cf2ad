"""Opens a trace whether or not it is compressed."""

import bz2
import errno
import gzip
import io
import lzma
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from auditor.errors import InputError

COMPRESSED_SUFFIXES = (".gz", ".xz", ".bz2", ".zst", ".zstd", ".lz4", ".zip")
HEAD_BYTES = 1 << 20
MAX_EXPANSION = 500  # real traces expand 5 to 60 times
ALWAYS_ALLOWED_BYTES = 512 << 20
MAX_UNPACKED_BYTES = 256 << 30


class SeveralFiles(InputError):
    """An archive that does not hold exactly one file."""


def plain_name(path: Path) -> str:
    """The file's name in lower case, without the suffix of its compression."""
    return (path.stem if path.suffix.lower() in COMPRESSED_SUFFIXES else path.name).lower()


def _through_arrow(codec: str, raw: io.BufferedReader) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(raw, codec)


def _only_member(raw: io.BufferedReader) -> Any:
    archive = zipfile.ZipFile(raw)
    members = [each for each in archive.infolist() if not each.is_dir() and not each.filename.startswith("__MACOSX/")]
    if len(members) != 1:
        raise SeveralFiles(f"a zip archive of {len(members)} files; unpack it, and audit the folder")
    try:
        return archive.open(members[0].filename)
    except (RuntimeError, NotImplementedError) as error:  # a password, or a method that Python lacks
        raise InputError(f"cannot unpack: {error}") from None


_OPENER_BY_MAGIC: dict[bytes, Callable[[io.BufferedReader], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"BZh": bz2.open,
    b"\x28\xb5\x2f\xfd": lambda raw: _through_arrow("zstd", raw),
    b"\x50\x2a\x4d\x18": lambda raw: _through_arrow("zstd", raw),  # pzstd begins with a skippable frame
    b"\x04\x22\x4d\x18": lambda raw: _through_arrow("lz4", raw),
    b"PK\x03\x04": _only_member,
}


@contextmanager
def _decompressed(raw: io.BufferedReader) -> Iterator[io.BufferedIOBase]:
    start = raw.peek(6)
    opener = next((opener for magic, opener in _OPENER_BY_MAGIC.items() if start.startswith(magic)), None)
    if not opener:
        yield raw
        return
    try:
        with opener(raw) as file:
            yield file
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):  # the system's error, not a decompressor's
            raise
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
            try:
                _copy(file, raw, copy)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                    raise InputError(f"cannot unpack: {error.strerror}; set TMPDIR to a larger disk") from None
                raise
            yield copy


def _copy(file: io.BufferedIOBase, raw: io.BufferedReader, copy: Path) -> None:
    with copy.open("wb") as out:
        while block := file.read(1 << 22):
            limit_bytes = min(max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * raw.tell()), MAX_UNPACKED_BYTES)
            if out.tell() + len(block) > limit_bytes:
                raise InputError(f"expands past the limit of {limit_bytes >> 20:,} MiB; decompress it first")
            out.write(block)
