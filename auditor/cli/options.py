"""Options that several commands share, and their parsing."""

import re
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Context, Option

from auditor.errors import InputError
from auditor.saving import check_output, is_replaced

if TYPE_CHECKING:
    from auditor.api.reading import ReadingOptions

    class Given(ReadingOptions):
        rules: list[Path] | None


class Format(StrEnum):
    table = "table"
    md = "md"
    json = "json"
    csv = "csv"
    html = "html"


class Device(StrEnum):
    cuda = "cuda"
    cpu = "cpu"


class Engine(StrEnum):
    auto = "auto"
    twin = "twin"
    native = "native"


def _option(name: str, metavar: str, text: str) -> Any:
    return Option(*name.split(), metavar=metavar, help=text, show_default=False, readable=False)


Traces = Annotated[
    list[Path], Argument(metavar="TRACE...", readable=False, help="Trace files, or directories of them.")
]
Rules = Annotated[
    list[Path] | None, _option("--rules", "FILE", "A policy file, or a shipped policy's name. Repeatable.")
]
NoRules = Annotated[bool, Option("--no-rules", help="Apply no policy. By default the shipped ones that fit apply.")]
Model = Annotated[
    list[str] | None,
    _option("--model", "MODEL", "A config.json, GGUF file, model folder or Hub id, for N and K. Repeatable."),
]
Tp = Annotated[int | None, _option("--tp", "N", "The model's tensor-parallel size; by default worked out.")]
Ep = Annotated[int | None, _option("--ep", "N", "The model's expert-parallel size; by default worked out.")]
IgnoredTables = Annotated[list[Path] | None, Option(hidden=True)]  # so that an audit's options can be reused
Weights = Annotated[list[str] | None, _option("--weight", "NxK", "A weight's shape. Give every one that ran.")]
Arch = Annotated[str | None, _option("--arch", "ARCH", "The GPU, such as sm120 or gfx1151, if the file names none.")]
Log = Annotated[Path | None, _option("--log", "FILE", "A hipBLASLt, rocBLAS or cuBLASLt log of the same run.")]
Captures = Annotated[list[Path] | None, _option("--capture", "FILE", "A PyTorch profile of the graphs' capture.")]
Tables = Annotated[list[Path] | None, _option("--tables", "PATH", "aiter's or vLLM's tuning tables. Repeatable.")]
Jobs = Annotated[int | None, _option("--jobs -j", "N", "Files to read at once; by default one for each core, up to 8.")]
Cluster = Annotated[str | None, _option("--cluster", "ADDRESS", "Read the files on this Dask scheduler's workers.")]
Formats = Annotated[
    Format | None, Option("--format", "-f", case_sensitive=False, help="By default as --output ends, or table.")
]
Output = Annotated[Path | None, _option("--output -o", "FILE", "Write the result here.")]
Full = Annotated[bool, Option("--all", help="Show every row and reason, not one screen.")]

Only = Annotated[str | None, _option("--only", "ID", "Replay this finding or suspect alone.")]
Devices = Annotated[Device, Option("--device", help="cpu checks bits under Triton's interpreter and times nothing.")]
Engines = Annotated[Engine, Option("--engine", help="auto replays real kernels where it can, and else twins.")]
Library = Annotated[
    Path | None, _option("--vllm-library", "FILE", "vLLM's _C_stable_libtorch.abi3.so, to load and run.")
]
Paths = Annotated[
    str | None, _option("--paths", "A,B", "Path names, settings such as tile_m=64+tile_n=128, or module:function.")
]
Sizes = Annotated[str | None, _option("--m", "M,M,...", "The values of M to sweep for each --weight.")]
Dtype = Annotated[
    str | None, _option("--dtype", "TYPE", "fp8-block, fp8-row, fp8-tensor, bf16, fp16, fp32, int4, q4_K and so on.")
]

# Parameters whose values may look like an output's name and are no input.
_NOT_INPUTS = ("output", "copy", "into", "write_fixes", "command")


def sizes(option: str, texts: Iterable[str] | None, form: str) -> list[Any]:
    """Each text, such as 4096x7168 for the form NxK, as a tuple."""
    parsed = []
    for text in texts or ():
        parts = re.split(r"\s*[xX,\u00d7]\s*", text.strip())
        if len(parts) != len(form.split("x")) or not all(re.fullmatch("0*[1-9][0-9]{0,9}", part) for part in parts):
            raise InputError(f"{option}: {text!r} is not {form} in positive whole numbers")
        parsed.append(tuple(map(int, parts)))
    return parsed


def reading(context: Context) -> "Given":
    """The command's options for reading traces, as the Python interface takes them. They go by parameter name."""
    given = context.params
    if given.get("no_rules") and given["rules"]:
        raise InputError("--rules and --no-rules exclude each other")
    names = ("model", "tp", "ep", "arch", "log", "captures", "jobs", "cluster")
    rules = [] if given.get("no_rules") else given["rules"] or None
    weights = sizes("--weight", given.get("weights"), "NxK")
    return cast("Given", {name: given[name] for name in names if name in given} | {"rules": rules, "weights": weights})


def check_destination(context: Context, output: Path | None, *more_inputs: Path) -> None:
    """Refuse a bad destination before the work, not after it."""
    if not output:
        return
    check_output(output, ())
    if not is_replaced(output):
        return
    from auditor.api.reading import load_policies
    from auditor.api.sharing import protect

    inputs = list(more_inputs)
    for name, value in context.params.items():
        values = value if isinstance(value, list | tuple) else [value]
        if name not in _NOT_INPUTS:
            inputs += [Path(each) for each in values if each and isinstance(each, str | Path)]
    protect(output, inputs)
    policies = load_policies(context.params.get("rules"))
    check_output(output, [path for policy in policies for path in (*policy.files, *policy.tables)])


def destination(context: Context, chosen: Format | None, output: Path | None) -> str:
    """Check where the report goes, and return its format."""
    check_destination(context, output)
    return chosen or Format.__members__.get(output.suffix[1:].lower() if output else "", Format.table)
