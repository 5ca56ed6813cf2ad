"""The diff command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, write
from auditor.errors import InputError


def diff(
    context: Context,
    before: Annotated[Path, Argument(help="A trace, or a directory with one for each rank.")],
    after: Annotated[Path, Argument(help="The same, of the other run.")],
    fail_above: Annotated[
        float | None, Option(metavar="PCT", help="Exit 1 if AFTER is slower by more than this.")
    ] = None,
    rules: o.Rules = None,
    model: o.Model = None,
    tp: o.Tp = 1,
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
    if fail_above is not None and not 0 <= fail_above < float("inf"):
        raise InputError("--fail-above takes a percentage of 0 or more")
    with progress() as step:
        result = auditor.diff(before, after, progress=step, **o.reading(context))
    write(auditor.render(result, chosen, full), output)
    raise Exit(result.exit_status(fail_above))


COMMANDS = [diff]
