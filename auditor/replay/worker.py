"""A Stand in a process of its own, so that a kernel that crashes or hangs costs one call."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path as File
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from auditor.errors import InputError, printable
from auditor.kernels.problem import Unsupported
from auditor.libraries.engines import Setup

if TYPE_CHECKING:
    from auditor.replay.stand import Stand

HANG_S = 120.0  # importing vLLM and compiling one kernel takes under a minute
START_S = 120.0  # allowed on top of that in a new process
MAX_MESSAGE_CHARS = 200


class Failed(Exception):
    """A call raised, crashed or hung. The message is one line."""


class Lost(Failed):
    """It also took its process with it."""


class Reply(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class Worker:
    """It starts at the first call, and again at the first after it was lost."""

    def __init__(self, device: str, setup: Setup, timeout_s: float = HANG_S) -> None:
        self._device, self._setup, self._timeout_s = device, setup, timeout_s
        self._process: subprocess.Popen | None = None
        self._is_closed = False
        self.stand = cast("Stand", _Proxy(self))

    def call(self, method: str, *arguments: object) -> Any:
        if self._is_closed:
            raise Lost("was stopped")
        reply = self._exchange(method, arguments)
        if isinstance(reply.error, Lost):
            self._kill()
        if reply.error:
            raise reply.error
        return reply.value

    def close(self) -> None:
        """For good: another thread may still have calls to make."""
        self._is_closed = True
        self._kill()

    def _kill(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with the compilers that it started
            process.wait()

    def _exchange(self, method: str, arguments: tuple) -> Reply:
        allowed_s = self._timeout_s if self._process else self._timeout_s + START_S
        process = self._process or self._start()
        try:
            self._connection.send((method, arguments))
            if self._connection.poll(allowed_s):
                return self._connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            self._log.seek(0)
            last_words = self._log.read().decode(errors="replace").strip().rpartition("\n")[2]
            return Reply(error=Lost(_one_line(f"crashed ({cause}): {last_words}".removesuffix(": "))))
        return Reply(error=Lost(f"hung: no answer in {allowed_s:g} s"))

    def _start(self) -> subprocess.Popen:
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | dict(self._setup.environment)
        if self._device == "cpu":
            environment["TRITON_INTERPRET"] = "1"
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours.detach())
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # libraries log to standard output, where the report goes
        with theirs:
            # -P keeps the working directory from shadowing a module.
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), self._device]
            self._process = subprocess.Popen(
                [*command, str(self._setup.build or "")],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        return self._process


class _Proxy:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def __getattr__(self, method: str) -> Any:
        return partial(self._worker.call, method)


def answer(stand: Stand, method: str, arguments: tuple) -> Reply:
    from triton import CompilationError

    try:
        return Reply(getattr(stand, method)(*arguments))
    except (InputError, KeyboardInterrupt) as error:
        return Reply(error=error)
    except Exception as error:  # out of memory, a failed compilation, or anything in a user's function
        lines = [line for line in str(error).splitlines() if line.strip()] or [""]
        cause = lines[-1] if isinstance(error, CompilationError) else lines[0]  # Triton quotes the source first
        if isinstance(error, ModuleNotFoundError):
            cause = f"{error.name} is not installed"
        elif not isinstance(error, Unsupported):
            cause = f"{type(error).__name__}: {cause}"
        return Reply(error=(Failed if stand.is_sound() else Lost)(_one_line(cause)))


def _one_line(text: str) -> str:
    return printable(text[:MAX_MESSAGE_CHARS])


def serve(descriptor: str, device: str, build: str) -> None:
    from auditor.replay.stand import Stand

    connection, stand = Connection(int(descriptor)), Stand(device, File(build) if build else None)
    with suppress(EOFError):
        while True:
            connection.send(answer(stand, *connection.recv()))


if __name__ == "__main__":
    from auditor.replay import worker  # so that replies are pickled under this module's own name

    worker.serve(*sys.argv[1:])
