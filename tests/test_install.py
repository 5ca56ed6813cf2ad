"""Installed outside the checkout, the package finds its policies and its page."""

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, SAMPLES


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_package_runs_the_main_job(tmp_path, monkeypatch, origin):
    monkeypatch.delenv("PYTHONPATH", raising=False)  # it may lead back to the checkout
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "auditor", source / "auditor", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "rules"):
        shutil.copy(ROOT / name, source, follow_symlinks=False)
    shutil.copytree(ROOT / "kernels", source / "kernels", symlinks=True)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", source)
        (requirement,) = (source / "dist").glob("*.whl")
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.invalid commit -m test"):
            run("git", *command.split(), cwd=source)
        requirement = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target", site, requirement)
    assert [path.name for path in sorted(site.iterdir()) if "dist-info" not in path.name] == ["auditor", "bin"]
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    assert str(site).encode() in run(sys.executable, "-c", "import auditor; print(auditor.__file__)", **options).stdout
    command = [site / "bin/audit", SAMPLES / "vllm-before.sqlite.xz", "--rules", "sm90.yaml", "--format", "html"]
    done = subprocess.run(command, capture_output=True, **options)
    assert done.returncode == 1 and b"496 of 624" in done.stdout and b"function plotLayer" in done.stdout
