"""Reads a policy's YAML, and finds the line of anything in it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from auditor.errors import InputError, quoted_line, read_text, suggest
from auditor.policy import schema

MAX_POLICY_BYTES = 1 << 20
MAX_NODES = 200_000  # with every alias expanded
MAX_NESTING = 32
Place = Sequence[str | int]
_RECORDS = {
    "rules": schema.Rule,
    "applies_to": schema.Scope,
    "instead": schema.Alternative,
    "waivers": schema.Waiver,
    "kernels": schema.NamedKernel,
}


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = read_text(path, MAX_POLICY_BYTES)
        try:
            self._check_nesting(text)
            loader = yaml.CSafeLoader(text)
            self._root = loader.get_single_node()
            if self._root is None:
                raise InputError(f"{path}: the policy is empty")
            self._check_nodes()
            data = loader.construct_document(self._root)
        except yaml.MarkedYAMLError as error:
            mark = error.problem_mark or error.context_mark
            line = mark.line + 1 if mark else 1
            raise InputError(f"{path}:{line}: not valid YAML: {error.problem}{quoted_line(text, line)}") from None
        except (yaml.YAMLError, ValueError) as error:
            raise InputError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
        self.document = self._convert(data)

    def error(self, place: Place, message: str) -> InputError:
        return InputError(f"{self.where(place)}: {message}")

    def where(self, place: Place) -> str:
        """The file, and the line of the deepest part of `place` that exists."""
        node = marked = self._root
        for step in place:
            if isinstance(node, yaml.MappingNode):
                marked, node = next(((key, value) for key, value in node.value if key.value == step), (marked, None))
            elif isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                marked = node = node.value[step]
        return f"{self.path}:{marked.start_mark.line + 1 if marked else 1}"

    def _check_nesting(self, text: str) -> None:
        """Ahead of building any node, which recurses in C."""
        depth = 0
        for event in yaml.parse(text, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise InputError(f"{self.path}: nested deeper than the limit of {MAX_NESTING}")

    def _check_nodes(self) -> None:
        pending, count = [(self._root, 0)], 0
        while pending:
            node, depth = pending.pop()
            children = node.value if isinstance(node, yaml.SequenceNode) else []
            if isinstance(node, yaml.MappingNode):
                children, seen = [part for pair in node.value for part in pair], set()
                for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
                    if key.value in seen:
                        raise InputError(f"{self.path}:{key.start_mark.line + 1}: duplicate key {key.value!r}")
                    seen.add(key.value)
            count += len(children)
            if count > MAX_NODES or depth > MAX_NESTING:
                raise InputError(f"{self.path}: expands past the limit of {MAX_NODES:,} values or {MAX_NESTING} levels")
            pending += [(child, depth + 1) for child in children]

    def _convert(self, data: Any) -> schema.Document:
        rules = data.get("rules") if isinstance(data, dict) else None
        for rule in rules if isinstance(rules, list) else ():
            if isinstance(rule, dict) and isinstance(rule.get("severity"), str):
                rule["severity"] = rule["severity"].lower()
        try:
            return msgspec.convert(data, schema.Document, strict=False)
        except msgspec.ValidationError as error:
            message, _, where = str(error).partition(" - at ")
        place: list[str | int] = [name or int(index) for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", where)]
        if "paths[...]" in where:  # msgspec does not say which key
            place.insert(1, next(name for name, fields in data["paths"].items() if not _valid_path(fields)))
        names = [step for step in place if isinstance(step, str)]
        if unknown := re.search(r"unknown field `(.*)`", message, re.DOTALL):
            record = schema.Document if not names else schema.PathFields if names[0] == "paths" else _RECORDS[names[-1]]
            raise self.error(
                [*place, unknown[1]], f"unknown key {unknown[1]!r}; {suggest(unknown[1], record.__struct_fields__)}"
            )
        if names == ["version"]:
            message = f"this release reads version {schema.VERSION}"
        elif "Invalid enum value" in message:
            word = message.rpartition("value ")[2].strip("'")
            message = f"unknown value {word!r}; {suggest(word, ('error', 'warning', 'info'))}"
        message = message.replace("Object missing required field", "missing key").replace("`object`", "a mapping")
        raise self.error(place, f"{names[-1]}: {message}" if names else message)


def _valid_path(fields: object) -> bool:
    try:
        return bool(msgspec.convert(fields, schema.PathFields, strict=False))
    except msgspec.ValidationError:
        return False
