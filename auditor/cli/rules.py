"""The commands for policies."""

import json
import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from auditor.cli import options as o
from auditor.cli.console import progress, say, write
from auditor.cli.replaying import path_names, sweep
from auditor.errors import InputError, printable

app = Typer(help="List, check and derive policies.", no_args_is_help=True, rich_markup_mode=None)
Files = Annotated[list[Path] | None, Argument(metavar="[FILE]...", help="By default, the shipped policies.")]


@app.command("list")
def list_rules(context: Context, rules: Files = None, format: o.Formats = None, output: o.Output = None) -> None:
    """List the rules of policies."""
    import auditor

    chosen = o.destination(context, format, output)
    write(auditor.render(auditor.list_rules(rules or None), chosen), output)


@app.command()
def check(rules: Files = None) -> None:
    """Check policies, and the tuning tables that they name, without a trace."""
    from auditor.policy.loading import check_waivers, load_policy, shipped
    from auditor.policy.tables import Tables

    faults = []
    policies = {} if rules else {Path(policy.file.name): policy for policy in shipped()}
    for name in rules or ():
        try:
            policies[name] = load_policy(name)
        except InputError as error:
            faults.append(str(error))
    for name, policy in policies.items():
        try:
            check_waivers(policy, list(policies.values()))
            for places in sorted({rule.tables for rule in policy.rules} or {policy.tables}):
                faults += Tables(places).problems
            print(printable(f"{name}: valid, rules: {len(policy.rules)}"))
        except InputError as error:
            faults.append(str(error))
    for fault in faults:
        say(fault)
    raise Exit(2 if faults else 0)


@app.command()
def schema() -> None:
    """Print the JSON Schema of a policy, for editors."""
    from auditor.policy.schema import json_schema

    write(json.dumps(json_schema(), indent=1) + "\n", None)


@app.command()
def derive(
    context: Context,
    weights: Annotated[list[str], Option("--weight", metavar="NxK", help="A weight to sweep M for. Repeatable.")],
    m: o.Sizes = None,
    paths: o.Paths = None,
    rules: o.Rules = None,
    dtype: o.Dtype = None,
    engine: o.Engines = o.Engine.auto,
    vllm_library: o.Library = None,
    output: o.Output = None,
) -> None:
    """Sweep M on this GPU, find where path B overtakes path A, and write that as a policy."""
    from auditor.api.replaying import derive_rules

    o.check_destination(context, output)
    swept, sizes = sweep(weights, m)
    command = shlex.join(["audit", *context.obj])
    with progress() as step:
        derived = derive_rules(swept, sizes, path_names(paths), rules, dtype, engine, vllm_library, command, step)
    if derived.policy is None:
        raise Exit(130)
    for line in derived.left_out:
        say(line)
    write(derived.policy, output)
