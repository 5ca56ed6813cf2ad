"""The replay command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option

import auditor
from auditor.cli import options as o
from auditor.cli.console import progress, write
from auditor.errors import InputError


def sweep(weights: list[str] | None, m: str | None) -> tuple[list[tuple[int, int]], list[int]]:
    return o.sizes("--weight", weights, "NxK"), [size for (size,) in o.sizes("--m", m.split(",") if m else (), "M")]


def path_names(paths: str | None) -> list[str]:
    return paths.split(",") if paths else []


def _environment(option: str, settings: list[str] | None) -> dict[str, str]:
    for setting in settings or ():
        if setting.find("=") < 1:
            raise InputError(f"{option}: {setting!r} is not NAME=VALUE")
    return dict(setting.split("=", 1) for setting in settings or ())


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
    from auditor import replay

    chosen = o.destination(context, format, output)
    given, (swept, sizes) = o.sizes("--shape", shapes, "MxNxK"), sweep(weights, m)
    environments = _environment("--env-a", env_a), _environment("--env-b", env_b)
    by_hand = bool(given or swept or tables)
    if bool(result) == by_hand:
        raise InputError("replay takes either a saved audit, or shapes from --shape, --weight or --tables")
    if tables and (given or paths or any(environments)):
        raise InputError("--tables chooses the paths; give its shapes with --weight and --m")
    if any(environments) and not paths:
        raise InputError("--env-a and --env-b need --paths, such as torch,torch")
    pair = None
    if paths or (by_hand and not tables):
        pair = replay.choose_paths(path_names(paths), rules or (), environments, device)
    if result:
        plan = replay.from_result(replay.read_result(result), str(result), only, pair)
    elif pair:
        plan = replay.from_shapes([*given, *replay.swept(swept, sizes)], *pair, dtype, layout, batch)
    else:
        plan = replay.from_tables(tables or (), arch or "", swept, sizes)
    plan.command = shlex.join(["audit", *context.obj]) if by_hand else ""
    with progress() as step:
        evidence = replay.run(plan, device, engine, vllm_library, step)
    write(auditor.render(evidence, chosen), output)
    raise Exit(evidence.exit_status)


COMMANDS = [replay]
