"""The commands that make traces: record and scrub."""

import shlex
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, say, write
from auditor.errors import InputError


class Profiler(StrEnum):
    nsys = "nsys"
    rocprofv3 = "rocprofv3"


def record(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program to run.")],
    into: Annotated[
        Path | None, Option(metavar="DIR", help="A new folder for the trace; by default trace-DATE-TIME.")
    ] = None,
    profiler: Annotated[Profiler | None, Option(help="By default, whichever is on PATH.")] = None,
    flags: Annotated[list[str] | None, Option("--flag", metavar="FLAG", help="Pass this to the profiler too.")] = None,
    shapes: Annotated[bool, Option(help="Mark PyTorch's operators with their sizes, which slows the host.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the profiler's command, and run nothing.")] = False,
    rules: o.Rules = None,
    no_rules: o.NoRules = False,
    model: o.Model = None,
    tp: o.Tp = None,
    ep: o.Ep = None,
    format: o.Formats = None,
    output: o.Output = None,
    full: o.Full = False,
) -> None:
    """Run a program under nsys or rocprofv3 with the flags that an audit needs, and audit the trace."""
    from auditor.capture.record import Recording

    chosen, reading = o.destination(context, format, output), o.reading(context)
    recording = Recording.of(command, into, profiler, flags or (), shapes)
    if dry_run:
        write(shlex.join(recording.as_typed) + "\n", None)
        return
    auditor.check_options(**reading)
    status = recording.run()
    say(f"the trace is {recording.folder}; it holds the environment, so share only a copy from `audit scrub`")
    o.check_destination(context, output, recording.folder)
    remarks = _add_served_models(command, reading)
    with progress() as step:
        result = auditor.audit(recording.folder, progress=step, **reading)
    result.remarks += remarks
    if status:
        program = Path(command[0]).name
        result.failures.append(f"{program} or its profiler ended with status {status}, so the trace may be cut short")
    write(auditor.render(result, chosen, full), output)
    for message in result.failures:
        say(message)
    raise Exit(result.exit_status)


def _add_served_models(command: list[str], reading: "o.Given") -> list[str]:
    """Fill in what the user left out from the server's own options, now that it has downloaded its models.

    Return a remark for each model that cannot be read.
    """
    from auditor.api.reading import as_texts
    from auditor.capture.servers import served_by

    served, given = served_by(command), as_texts(reading.get("model"))
    tp, ep = reading.get("tp") or served.tp, reading.get("ep") or served.ep
    models, remarks = [], []
    for source in given or served.models:
        try:
            auditor.check_options(model=source, tp=tp, ep=ep)
        except InputError as error:
            if given:  # they were read before the capture, and only the server's sizes do not fit them
                return []
            say(str(error))
            remarks.append(f"The command's model, {Path(source).name}, could not be read; --model gives N and K.")
        else:
            models.append(source)
    if models:
        reading.update({"model": models, "tp": tp, "ep": ep})
    return remarks


def scrub(
    context: Context,
    trace: Annotated[Path, Argument(readable=False, help="A trace in any supported format.")],
    copy: Annotated[Path | None, Argument(help="The SQLite file to write; .xz, .gz or .bz2 compresses it.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="The same as COPY.")] = None,
    captures: o.Captures = None,
) -> None:
    """Copy only what an audit reads: no environment, paths, host names or free text."""
    if bool(copy) == bool(output) or not (copy := copy or output):
        raise InputError("scrub needs one name for the copy, as in `audit scrub trace.sqlite copy.sqlite.xz`")
    with progress() as step:
        step(f"Scrubbing {trace.name}")
        auditor.scrub(trace, copy, captures)


COMMANDS = [record, scrub]
