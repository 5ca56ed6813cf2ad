"""Runs a program under a profiler, with the flags that make its trace auditable."""

import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from auditor.errors import InputError

HOOK = Path(__file__).with_name("hook")
STDERR = 2
_FLAGS = {
    "nsys": (
        *("profile", "--trace=cuda,nvtx", "--cuda-graph-trace=node", "--trace-fork-before-exec=true"),
        *("--sample=none", "--cpuctxsw=none", "--export=sqlite"),
    ),
    "rocprofv3": ("--kernel-trace", "--hip-runtime-trace", "--marker-trace", "--output-format", "rocpd"),
}
# nsys ends the program with SIGTERM when its time or its capture range is over, and exits as the program did.
_STOPPING_FLAGS = re.compile(r"-d\d*|--duration|-c|--capture-range")
_TERMINATED = (128 + signal.SIGTERM, -signal.SIGTERM)
# rocprofv3 writes a process's trace as it exits, and vLLM kills a worker that takes over 5 s to do so.
_ROCPROF_DEFAULTS = {"VLLM_WORKER_SHUTDOWN_TIMEOUT_SECONDS": "600"}


@dataclass(frozen=True)
class Recording:
    command: list[str]
    environment: dict[str, str]  # added to the inherited one
    folder: Path
    owns_folder: bool  # the user did not name it
    program: str
    is_stopped_by_profiler: bool

    @classmethod
    def of(
        cls, program: Sequence[str], into: Path | None, profiler: str | None, flags: Sequence[str], shapes: bool
    ) -> "Recording":
        profiler = str(profiler or next((name for name in _FLAGS if shutil.which(name)), "nsys"))
        folder = into or Path(time.strftime("trace-%Y%m%d-%H%M%S"))
        environment = {}
        if shapes:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOOK), os.environ.get("PYTHONPATH")]))
        if profiler == "nsys":
            output = str(folder / "trace").replace("%", "%%")  # nsys expands %h, %p and %q
            command = [profiler, *_FLAGS[profiler], f"--output={output}", *flags, *program]
        else:
            command = [profiler, *_FLAGS[profiler], "--output-directory", str(folder), *flags, "--", *program]
            environment |= {name: value for name, value in _ROCPROF_DEFAULTS.items() if name not in os.environ}
            if shapes:
                environment["HIPBLASLT_ENABLE_MARKER"] = "2"
        stops = profiler == "nsys" and any(_STOPPING_FLAGS.fullmatch(flag.split("=")[0]) for flag in flags)
        return cls(command, environment, folder, into is None, program[0], stops)

    @property
    def as_typed(self) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        return ["env", *settings, *self.command] if settings else self.command

    def run(self) -> int:
        """Write the trace into `folder`. The status is 0 if the program ended well, or was ended on purpose."""
        self._prepare()
        interrupts = []  # Ctrl-C reaches the profiler too, which ends the program and still writes the trace
        previous = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
        try:
            status = subprocess.run(self.command, env=os.environ | self.environment, stdout=STDERR).returncode
        finally:
            signal.signal(signal.SIGINT, previous)
        if not any(self.folder.iterdir()):
            if self.owns_folder:
                self.folder.rmdir()
            raise InputError(f"{self.command[0]} ended with status {status} and wrote no trace")
        return 0 if interrupts or (self.is_stopped_by_profiler and status in _TERMINATED) else status

    def _prepare(self) -> None:
        if not shutil.which(self.command[0]):
            raise InputError(f"{self.command[0]}: not on PATH; install it, or choose with --profiler")
        if not shutil.which(self.program):
            raise InputError(f"{self.program}: not on PATH, or not executable; check its name")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise InputError(f"{self.folder}: is not empty; record into a new folder")
        except OSError as error:
            raise InputError(f"{self.folder}: {error.strerror}") from None
