"""Results go to standard output or a file; progress and messages go to standard error."""

import os
import re
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from auditor.errors import InputError, printable
from auditor.saving import replacing

QUIET_S = 2.0  # work that ends sooner shows no progress, and never imports Rich
DRAWN_EVERY_S = 0.1
LOGGED_EVERY_S = 10.0


def say(message: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            print(f"audit: {printable(message)}", file=sys.stderr)
        flush_or_discard(sys.stderr)


def write(content: str | Iterable[bytes], output: Path | None) -> None:
    pieces = [content.encode(errors="backslashreplace")] if isinstance(content, str) else content
    if output:
        with replacing(output) as draft, draft.open("wb") as file:
            file.writelines(pieces)
        return
    if not sys.stdout:
        raise InputError("standard output is closed")
    try:
        for piece in pieces:
            rest = memoryview(piece)
            while rest:  # an unbuffered stream may take only a part
                rest = rest[sys.stdout.buffer.write(rest) or 0 :]
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has enough; the exit status stays the audit's
        flush_or_discard(sys.stdout)
    except OSError as error:
        raise InputError(f"standard output: cannot write: {error.strerror}") from None


def flush_or_discard(stream: TextIO | None) -> None:
    """Python flushes once more as it exits, and would then replace the exit status with its own."""
    if stream:
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that takes the current step. A terminal shows it on one line, and a log every so often."""
    display = _Display()
    display.start()
    try:
        yield display.report
    finally:
        display.done.set()
        display.join()


class _Display(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.done = threading.Event()
        self._step, self._began = "Working", time.monotonic()

    def report(self, step: str) -> None:
        self._step = printable(step)

    def run(self) -> None:
        if self.done.wait(QUIET_S) or not sys.stderr:
            return
        with suppress(OSError):
            if sys.stderr.isatty():
                self._draw()
            else:
                self._log()

    def _elapsed(self) -> str:
        return f"[{time.monotonic() - self._began:.0f} s]"

    def _log(self) -> None:
        while not self.done.is_set():
            print(self._step, self._elapsed(), file=sys.stderr, flush=True)
            self.done.wait(LOGGED_EVERY_S)

    def _draw(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(bar_width=20)
        bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
        task = bar.add_task(self._step, total=None)
        with bar:
            while not self.done.wait(DRAWN_EVERY_S):
                bar.update(task, description=f"{self._step} {self._elapsed()}")
                if (count := re.search(r"(\d+) of (\d+)", self._step)) and int(count[2]) > 1:
                    bar.update(task, completed=int(count[1]) - 1, total=int(count[2]))
