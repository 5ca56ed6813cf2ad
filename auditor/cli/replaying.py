"""The commands that run kernels: replay and race."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, say, write
from auditor.errors import InputError


def sweep(weights: list[str] | None, m: str | None) -> tuple[list[tuple[int, int]], list[int]]:
    return o.sizes("--weight", weights, "NxK"), [size for (size,) in o.sizes("--m", m.split(",") if m else (), "M")]


def path_names(paths: str | None) -> list[str]:
    return paths.split(",") if paths else []


def _environment(option: str, settings: list[str] | None) -> tuple[tuple[str, str], ...]:
    for setting in settings or ():
        if setting.find("=") < 1:
            raise InputError(f"{option}: {setting!r} is not NAME=VALUE")
    return tuple(dict(setting.split("=", 1) for setting in settings or ()).items())


def replay(
    context: Context,
    result: Annotated[Path | None, Argument(metavar="[RESULT.json]", help="An audit saved with --format json.")] = None,
    only: o.Only = None,
    shapes: Annotated[
        list[str] | None, Option("--shape", metavar="MxNxK", help="A shape to replay. Repeatable.")
    ] = None,
    weights: Annotated[list[str] | None, Option("--weight", metavar="NxK", help="Sweep M for this weight.")] = None,
    m: o.Sizes = None,
    paths: o.Paths = None,
    rules: o.Rules = None,
    dtype: o.Dtype = None,
    layout: Annotated[str | None, Option(metavar="tn|nn|nt|tt", help="BLAS transposes; a linear layer is tn.")] = None,
    batch: Annotated[int, Option(min=1, metavar="N", help="Matrices in a batch.")] = 1,
    env_a: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Run path A in a child with this set.")
    ] = None,
    env_b: Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="The same for path B.")] = None,
    build_a: Annotated[
        Path | None, Option(metavar="PATH", help="Take path A from this library of vLLM's, or llama.cpp build.")
    ] = None,
    build_b: Annotated[Path | None, Option(metavar="PATH", help="The same for path B.")] = None,
    tables: Annotated[
        list[Path] | None, Option(metavar="PATH", help="aiter's old tables, then again for the new.")
    ] = None,
    arch: Annotated[str | None, Option("--arch", metavar="ARCH", help="Whose tables to use.")] = None,
    device: o.Devices = o.Device.cuda,
    engine: o.Engines = o.Engine.auto,
    vllm_library: o.Library = None,
    format: o.Formats = None,
    output: o.Output = None,
) -> None:
    """Time two paths on the same inputs and compare their bits. Exits 3 if a row could not be run."""
    from auditor.api.replaying import plan_findings
    from auditor.libraries.engines import Setup
    from auditor.replay import plan, replaying
    from auditor.replay.track import Track
    from auditor.results.saved import read_audit

    chosen = o.destination(context, format, output)
    given, (swept, sizes) = o.sizes("--shape", shapes, "MxNxK"), sweep(weights, m)
    setups = Setup(build_a, _environment("--env-a", env_a)), Setup(build_b, _environment("--env-b", env_b))
    by_hand, has_setups = bool(given or swept or tables), setups != (Setup(), Setup())
    if bool(result) == by_hand:
        raise InputError("replay takes either a saved audit, or shapes from --shape, --weight or --tables")
    if tables and (given or paths or has_setups):
        raise InputError("--tables chooses the paths; give its shapes with --weight and --m")
    if has_setups and not paths:
        raise InputError("--env-a, --env-b, --build-a and --build-b need --paths, such as torch,torch")

    def planned(arch_here: str) -> plan.Plan:
        if tables:
            return plan.from_tables(tables, arch or "", swept, sizes)
        if result and not paths:
            return plan_findings(read_audit(result), only, dtype)
        a, b = replaying.choose_paths(path_names(paths), rules or (), arch_here, setups)
        if result:
            return plan_findings(read_audit(result), only, dtype).on(a, b)
        return plan.from_shapes([*given, *plan.swept(swept, sizes)], a, b, dtype, layout, batch)

    jobs = planned("")  # refuses bad input before a GPU is looked for
    with progress() as step, Track(str(device)) as track:
        if paths or given or (swept and not tables):  # what a path's name means depends on the GPU
            jobs = planned(track.machine.gpu.arch)
        jobs.command = shlex.join(["audit", *context.obj]) if by_hand else ""
        evidence = replaying.run(jobs, track, str(engine), vllm_library, step)
    write(auditor.render(evidence, chosen), output)
    raise Exit(evidence.exit_status)


def race(
    context: Context,
    traces: Annotated[
        list[Path], Argument(metavar="TRACE_OR_RESULT...", help="Traces, or one audit saved with --format json.")
    ],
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
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan. It needs no GPU.")] = False,
    write_fixes: Annotated[
        Path | None, Option(metavar="DIR", help="Write tuning tables, a policy and the report here.")
    ] = None,
    engines: Annotated[str | None, Option(metavar="A,B,...", help="Race these engines alone.")] = None,
    builds: Annotated[
        list[Path] | None,
        Option(
            "--build",
            "--vllm-library",
            metavar="PATH",
            help="A kernel library of vLLM's, or a llama.cpp build. Repeatable; give the trace's own first.",
        ),
    ] = None,
    functions: Annotated[
        list[str] | None, Option("--function", metavar="MODULE:NAME", help="Enter your own kernel. Repeatable.")
    ] = None,
    dtype: Annotated[
        str | None, Option(metavar="TYPE", help="The weights' type where the trace shows none, such as fp8-block.")
    ] = None,
    active_experts: Annotated[
        int | None, Option(min=1, metavar="N", help="Route tokens over N experts; by default fitted to the trace.")
    ] = None,
    problems: Annotated[int | None, Option(min=1, metavar="N", help="The most shapes to race; 64 by default.")] = None,
    timeout: Annotated[
        float | None, Option(min=1, metavar="SECONDS", help="A candidate has hung after this; 120 by default.")
    ] = None,
    format: o.Formats = None,
    output: o.Output = None,
    full: o.Full = False,
) -> None:
    """Race the real kernels on a trace's own shapes, and say what would win the time back."""
    from auditor.replay.legs import MAX_PROBLEMS
    from auditor.replay.worker import HANG_S

    chosen = o.destination(context, format, output)
    with progress() as step:
        result = auditor.race(
            traces,
            dry_run=dry_run,
            engines=[name.strip() for name in path_names(engines)],
            builds=builds,
            functions=functions or (),
            dtype=dtype,
            active_experts=active_experts,
            problems=problems or MAX_PROBLEMS,
            timeout_s=timeout or HANG_S,
            write_fixes=write_fixes,
            progress=step,
            **o.reading(context),
        )
    write(auditor.render(result, chosen, full), output)
    for message in result.failures:
        say(message)
    raise Exit(result.exit_status)


COMMANDS = [replay, race]
