"""The commands that read traces: the audit and launches."""

from typing import Annotated

from typer import Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, say, write
from auditor.errors import InputError


def _print_version(asked: bool) -> None:
    if asked:
        print(auditor.version())
        raise Exit


def audit(
    context: Context,
    traces: o.Traces,
    rules: o.Rules = None,
    no_rules: o.NoRules = False,
    model: o.Model = None,
    tp: o.Tp = None,
    ep: o.Ep = None,
    weights: o.Weights = None,
    arch: o.Arch = None,
    log: o.Log = None,
    captures: o.Captures = None,
    tables: o.Tables = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    replay: Annotated[
        bool, Option("--replay", help="Time the flagged shapes on both paths, and compare bits.")
    ] = False,
    only: o.Only = None,
    device: o.Devices = o.Device.cuda,
    engine: o.Engines = o.Engine.auto,
    vllm_library: o.Library = None,
    format: o.Formats = None,
    output: o.Output = None,
    full: o.Full = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Find GEMM shapes that a GPU library sent to the wrong kernel, in traces from nsys, rocprof or PyTorch."""
    from auditor.report import pieces

    chosen, refusals = o.destination(context, format, output), []
    with progress() as step:
        result = auditor.audit(traces, tables=tables, progress=step, **o.reading(context))
        if only or (replay and result.judgement.findings):
            try:
                result.evidence = auditor.replay_findings(result, only, device, engine, vllm_library, step)
            except InputError as error:
                refusals.append(str(error))
        elif replay:
            result.remarks.append("There is no finding to replay; --only ID replays a suspect.")
    write(pieces(result, chosen, full), output)
    for message in result.failures + refusals:
        say(message)
    if result.evidence and result.evidence.interrupted:
        raise Exit(130)
    raise Exit(2 if refusals and result.exit_status != 1 else result.exit_status)


def launches(
    context: Context,
    traces: o.Traces,
    rules: o.Rules = None,
    no_rules: o.NoRules = False,
    model: o.Model = None,
    tp: o.Tp = None,
    ep: o.Ep = None,
    weights: o.Weights = None,
    arch: o.Arch = None,
    log: o.Log = None,
    captures: o.Captures = None,
    tables: o.IgnoredTables = None,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    format: o.Formats = None,
    output: o.Output = None,
) -> None:
    """List each GEMM launch with its path and the bounds on its shape."""
    from auditor.report import pieces

    chosen = o.destination(context, format, output)
    with progress() as step:
        frame = auditor.launches(traces, progress=step, **o.reading(context))
        if output:
            step(f"Writing {len(frame):,} launches")
            write(pieces(frame, chosen), output)
    if not output:  # progress would be drawn over the rows
        write(pieces(frame, chosen), None)
    for note in frame.attrs["notes"]:
        say(note)


COMMANDS = [launches]
