"""Results go to standard output or a file; progress and messages go to standard error."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from auditor.errors import printable
from auditor.saving import replacing

QUIET_S = 2.0  # work that ends sooner shows no progress
LOGGED_EVERY_S = 10.0


def say(message: str) -> None:
    print(f"audit: {printable(message)}", file=sys.stderr)


def write(text: str, output: Path | None) -> None:
    if output:
        with replacing(output) as draft:
            draft.write_text(text, encoding="utf-8", newline="")
        return
    try:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has enough; the exit status stays the audit's
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that takes the current step. A terminal shows it on one line, and a log every so often."""
    began, done, step = time.monotonic(), threading.Event(), ["Working"]
    erase = "\r\x1b[K" * sys.stderr.isatty()

    def show() -> None:
        wait_s = QUIET_S
        while not done.wait(wait_s):
            line = f"{printable(step[0])[:68]} [{time.monotonic() - began:.0f} s]"
            print(erase + line, end="" if erase else "\n", file=sys.stderr, flush=True)
            wait_s = 0.25 if erase else LOGGED_EVERY_S
        print(erase, end="", file=sys.stderr, flush=True)

    def report(message: str) -> None:
        step[0] = message

    ticker = threading.Thread(target=show, daemon=True)
    ticker.start()
    try:
        yield report
    finally:
        done.set()
        ticker.join()
