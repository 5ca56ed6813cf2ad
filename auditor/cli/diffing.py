"""The diff command."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, write
from auditor.errors import InputError


class Gate(StrEnum):
    busy = "busy"
    gemm = "gemm"
    wall = "wall"


def diff(
    context: Context,
    before: Annotated[Path, Argument(help="A trace, or a directory with one for each rank.")],
    after: Annotated[Path, Argument(help="The same, of the other run.")],
    fail_above: Annotated[
        float | None, Option(metavar="PCT", help="Exit 1 if AFTER is slower by more than this on any rank.")
    ] = None,
    gate: Annotated[
        Gate | None, Option(help="What --fail-above compares: the GPU's work (the default), GEMMs, or wall time.")
    ] = None,
    replay: Annotated[
        list[Path] | None, Option(metavar="FILE", help="A replay or race saved as JSON, for its bits. Repeatable.")
    ] = None,
    rules: o.Rules = None,
    model: o.Model = None,
    tp: o.Tp = None,
    ep: o.Ep = None,
    weights: o.Weights = None,
    arch: o.Arch = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    format: o.Formats = None,
    output: o.Output = None,
    full: o.Full = False,
) -> None:
    """Split the gap between two runs into causes that add up. Exits 3 if they are not comparable."""
    chosen = o.destination(context, format, output)
    if gate and fail_above is None:
        raise InputError("--gate says what --fail-above compares; give that too")
    with progress() as step:
        result = auditor.diff(
            before,
            after,
            fail_above=fail_above,
            gate=gate or Gate.busy,
            replay=replay,
            progress=step,
            **o.reading(context),
        )
    write(auditor.render(result, chosen, full), output)
    raise Exit(result.exit_status())


COMMANDS = [diff]
