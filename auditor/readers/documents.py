"""Typed decoding of large JSON files."""

from pathlib import Path
from typing import TypeVar

import msgspec

from auditor.errors import InputError

T = TypeVar("T")


def decode_json(path: Path, schema: type[T]) -> T:
    """Decode only the fields that `schema` names."""
    try:
        return msgspec.json.decode(path.read_bytes().removeprefix(b"\xef\xbb\xbf"), type=schema, strict=False)
    except RecursionError:
        raise InputError("JSON is nested too deeply to be a trace") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not a whole, valid trace: {error}") from None
