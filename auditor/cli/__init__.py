"""The command line. Commands import their work when they run, so that `--help` needs no pandas."""

import atexit
import gc
import os
import sys
import traceback
from typing import Any

import typer

from auditor.cli import auditing, capturing, diffing, replaying, rules
from auditor.cli.console import flush_or_discard, say
from auditor.errors import InputError

FAILED = 2
CLOSED_PIPE = 141  # as the shell reports a program that SIGPIPE ended
MAX_ERROR_CHARS = 300
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_OTHERS = """\b
Other commands, each with its own --help:
  audit launches TRACE...    One row for each GEMM launch
  audit replay [RESULT]      Time two paths and compare their bits
  audit race TRACE           Time every kernel that could serve each GEMM
  audit diff BEFORE AFTER    Split a gap between two runs into causes
  audit record -- COMMAND    Capture a trace with the right flags
  audit scrub TRACE COPY     Make a copy that is safe to share
  audit rules ...            List, check and derive policies

\b
Exit status: 0 passed, 1 an error-level rule is violated,
2 bad input, bad usage or failure, 3 inconclusive.
"""
_ALL: list[Any] = [*auditing.COMMANDS, *diffing.COMMANDS, *replaying.COMMANDS, *capturing.COMMANDS]
_COMMANDS = {command.__name__: command for command in _ALL}


def _app() -> typer.Typer:
    settings = {"help_option_names": ["-h", "--help"]}
    return typer.Typer(
        add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False, context_settings=settings
    )


def _report_unraisable(error: "sys.UnraisableHookArgs") -> None:
    """For a damaged CSV row that is not UTF-8, Arrow reports this and then raises an error of its own."""
    if error.exc_type is not UnicodeDecodeError:
        sys.__unraisablehook__(error)


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # A command makes few cycles. Looking for them, as libraries load and at exit, is a fifth of a short run.
        gc.disable()
        atexit.register(gc.freeze)
        sys.unraisablehook = _report_unraisable
        if arguments[:1] != ["record"]:  # whose program must get the user's environment
            # No audit multiplies matrices. NumPy's BLAS reserves memory for each core, and exits 1 without it.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    first, app = "".join(arguments[:1]), _app()
    if first in (*_COMMANDS, "rules"):
        for name, command in _COMMANDS.items():
            app.command(name)(command)
        app.add_typer(rules.app, name="rules")
    else:
        app.command(epilog=_OTHERS, no_args_is_help=True)(auditing.audit)
    try:
        app(arguments, prog_name="audit", obj=arguments)
    except SystemExit as ending:
        # Typer answers these two with status 1, which here means a violation.
        if isinstance(ending.__context__, BrokenPipeError):
            sys.exit(CLOSED_PIPE)
        if isinstance(ending.__context__, typer.Abort):
            sys.exit(FAILED)
        raise
    except Exception as error:
        say(_explain(error))
        flush_or_discard(sys.stdout)
        sys.exit(FAILED)


def _explain(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    frames = traceback.extract_tb(error.__traceback__)
    place = next(frame for frame in reversed(frames) if frame.filename.startswith(_PACKAGE))
    words = " ".join(str(error).split())[:MAX_ERROR_CHARS]
    return f"failed in {os.path.relpath(place.filename, _PACKAGE)}:{place.lineno}: {type(error).__name__}: {words}"
