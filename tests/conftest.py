import json
import os
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from auditor.cli import main

pytest_plugins = ["browser"]

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "traces"
FAULTS = ROOT / "tests/faults"
SHARED = ROOT.parent / "shared"
DEVICE = "cuda" if shutil.which("nvidia-smi") and os.environ.get("TRITON_INTERPRET") != "1" else "cpu"
if DEVICE == "cpu":
    os.environ["TRITON_INTERPRET"] = "1"

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the reference traces in ../shared")
needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """The output, with its wrapping undone."""
        return " ".join(self.out.split())

    def refused(self, *words):
        assert (self.status, self.out, self.err.count("\n")) == (2, "", 1), self
        assert all(word in self.err for word in words), self.err


@pytest.fixture
def cli(capfd, monkeypatch):
    monkeypatch.setattr("auditor.cli.console.QUIET_S", 600)

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return Outcome(ended.value.code or 0, *capfd.readouterr())

    return run


def h100(name):
    return SHARED / "traces/h100" / (name if "." in name else f"{name}.sqlite.xz")


def capture(name):
    """A capture of the real vLLM engine. Its config and truth lie beside it."""
    return SAMPLES / f"vllm/{name}.sqlite.xz"
