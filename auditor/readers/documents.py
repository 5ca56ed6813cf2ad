"""Typed decoding of large JSON files."""

import codecs
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from auditor.errors import InputError

T = TypeVar("T")


def decode_json(path: Path, schema: type[T], repair: Callable[[bytes], bytes] | None = None) -> T:
    """Decode only the fields that `schema` names. Text that is not valid gets a second try after `repair`."""
    text: bytes | memoryview = np.fromfile(path, np.uint8).data  # NumPy asks for huge pages, which fill faster
    if text[: len(codecs.BOM_UTF8)] == codecs.BOM_UTF8:
        text = text[len(codecs.BOM_UTF8) :]
    try:
        if repair:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode(text, type=schema, strict=False)
            text = repair(bytes(text))
        return msgspec.json.decode(text, type=schema, strict=False)
    except RecursionError:
        raise InputError("JSON is nested too deeply to be a trace") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not a whole, valid trace: {error}") from None
