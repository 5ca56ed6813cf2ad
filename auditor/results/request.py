"""What an audit was asked to do, so that a report can say how to do it again or take it further."""

import re
import shlex
from dataclasses import dataclass, field, replace

from auditor.errors import printable

Option = tuple[str, str]  # its name without the dashes, and its value; a flag's is empty


@dataclass(frozen=True)
class Request:
    traces: tuple[str, ...] = ()
    options: tuple[Option, ...] = ()
    short_names: dict[str, str] = field(default_factory=dict)  # for each file as it was given, a name with no directory

    @property
    def has_weights(self) -> bool:
        return any(name in ("model", "weight") for name, _ in self.options)

    def command(self, *words: str) -> str:
        """`words` come first, as `race` does."""
        traces = [f"./{trace}" if trace.startswith("-") else trace for trace in self.traces]
        options = [word for name, value in self.options for word in (f"--{name}", value) if word]
        return printable(shlex.join(["audit", *words, *traces, *options]))

    def replay_command(self, rule: str) -> str:
        return f"{self.command()} --replay --only {printable(shlex.quote(rule))}"

    def race_command(self) -> str:
        return replace(self, options=tuple(each for each in self.options if each[0] != "tables")).command("race")

    def shared(self) -> "Request":
        """As it may be shown to others."""
        traces = tuple(self.short_names.get(trace, trace) for trace in self.traces)
        options = tuple((name, self.short_names.get(value, value)) for name, value in self.options)
        return Request(traces, options, self.short_names)

    def without_directories(self, text: str) -> str:
        """A message that may name the audit's files, or files in its folders, as it may be shown to others."""
        given = sorted((name for name, short in self.short_names.items() if name != short and name in text), key=len)
        if not given:
            return text
        pattern = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, reversed(given)))})(?![\w-])"
        return re.sub(pattern, lambda found: self.short_names[found[0]], text)
