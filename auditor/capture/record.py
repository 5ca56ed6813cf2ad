"""Runs a program under a profiler, with the flags that make its trace auditable."""

import os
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


@dataclass(frozen=True)
class Recording:
    command: list[str]
    environment: dict[str, str]  # added to the inherited one
    folder: Path
    program: str

    @classmethod
    def of(
        cls, program: Sequence[str], folder: Path | None, profiler: str | None, flags: Sequence[str], shapes: bool
    ) -> "Recording":
        profiler = str(profiler or next((name for name in _FLAGS if shutil.which(name)), "nsys"))
        folder = folder or Path(time.strftime("trace-%Y%m%d-%H%M%S"))
        environment = {}
        if shapes:
            environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(HOOK), os.environ.get("PYTHONPATH")]))
        if profiler == "nsys":
            command = [profiler, *_FLAGS[profiler], f"--output={folder / 'trace'}", *flags, *program]
        else:
            command = [profiler, *_FLAGS[profiler], "--output-directory", str(folder), *flags, "--", *program]
            environment |= {"HIPBLASLT_ENABLE_MARKER": "2"} if shapes else {}
        return cls(command, environment, folder, program[0])

    @property
    def as_typed(self) -> list[str]:
        settings = [f"{name}={value}" for name, value in self.environment.items()]
        return ["env"] * bool(settings) + settings + self.command

    def run(self) -> tuple[Path, int]:
        """Return the trace's folder and the exit status. Ctrl-C ends the program, and still gives a trace."""
        for name, cure in (
            (self.command[0], "install it, or choose with --profiler"),
            (self.program, "check its name"),
        ):
            if not shutil.which(name):
                raise InputError(f"{name}: not on PATH, or not executable; {cure}")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if any(self.folder.iterdir()):
                raise InputError(f"{self.folder}: is not empty; record into a new folder")
        except OSError as error:
            raise InputError(f"{self.folder}: {error.strerror}") from None
        interrupts = []
        previous = signal.signal(signal.SIGINT, lambda number, frame: interrupts.append(number))
        try:
            status = subprocess.run(self.command, env=os.environ | self.environment, stdout=STDERR).returncode
        finally:
            signal.signal(signal.SIGINT, previous)
        if not any(self.folder.iterdir()):
            self.folder.rmdir()
            raise InputError(f"{self.command[0]} ended with status {status} and wrote no trace")
        return self.folder, 0 if interrupts else status
