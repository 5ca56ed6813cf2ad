"""The one exception that users see, and the helpers that word it."""

import difflib
from collections.abc import Iterable
from pathlib import Path


class InputError(Exception):
    """Bad input or usage. The message is one line that names the file, the place and the cause."""


def printable(text: str) -> str:
    """Control characters spelt out, so that text from a file cannot drive a terminal or break a line."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def suggest(word: str, valid: Iterable[str]) -> str:
    """The end of a message about a misspelt word: the nearest valid name, or else all of them."""
    names = sorted(valid)
    near = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    return f"did you mean {near[0]!r}?" if near else f"expected one of {', '.join(names)}"


def quoted_line(text: str, number: int) -> str:
    """The end of a message about syntax. Quoting shows a tab or a no-break space for what it is."""
    line = "".join(text.split("\n")[number - 1 : number])
    return f", in {line[:60]!r}" if line else ", at the end of the file"


def read_text(path: Path, limit_bytes: int) -> str:
    """A UTF-8 file that a person wrote or a library logged, with or without a byte-order mark."""
    try:
        if path.stat().st_size > limit_bytes:
            raise InputError(f"{path}: larger than the limit of {limit_bytes >> 20} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
