"""A path as a policy names it: some settings of the choice, and perhaps some of the problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from auditor.libraries import number_type
from auditor.model.gemm import Gemm, Operand
from auditor.model.numbers import NumberType
from auditor.model.path import Path
from auditor.policy.names import PATH_FIELDS


@dataclass(frozen=True)
class Pattern:
    """The path's label is the pattern's name. A field that is None, or an empty family, matches anything."""

    path: Path
    gemm: Gemm = field(default_factory=Gemm)

    @classmethod
    def of(cls, name: str, fields: Mapping[str, Any]) -> "Pattern":
        """From checked fields, as a policy spells them."""
        settings = {key: value for key, value in fields.items() if key in PATH_FIELDS}
        gemm = Gemm(
            w=Operand(number_type(fields.get("dtype")), fields.get("scaling")),
            x=Operand(number_type(fields.get("x_dtype"))),
            out=number_type(fields.get("out_dtype")),
            layout=fields.get("layout"),
            grouped=fields.get("grouped"),
        )
        return cls(replace(Path("", name), **settings), gemm)

    def in_place_of(self, path: Path, gemm: Gemm) -> "Pattern":
        """This pattern for the same library and operands as a launch, where it does not name others."""
        ours = self.gemm
        problem = Gemm(
            w=Operand(ours.w.type or gemm.w.type, ours.w.scaling or gemm.w.scaling),
            x=ours.x,
            out=ours.out or gemm.out,
            layout=ours.layout or gemm.layout,
            grouped=ours.grouped,
        )
        return Pattern(replace(self.path, family=self.path.family or path.family), problem)

    def matches(self, path: Path, gemm: Gemm) -> bool:
        if not is_path(path, self.path):
            return False
        ours = self.gemm
        types = (ours.w.type, gemm.w.type), (ours.x.type, gemm.x.type), (ours.out, gemm.out)
        others = (ours.w.scaling, gemm.w.scaling), (ours.layout, gemm.layout), (ours.grouped, gemm.grouped)
        return all(_may_be_one(a, b) for a, b in types) and all(None in (a, b) or a == b for a, b in others)


def _may_be_one(a: NumberType | None, b: NumberType | None) -> bool:
    return a is None or b is None or a.name in (b.name, b.kind_of) or a.kind_of == b.name


def is_path(path: Path, target: Path) -> bool:
    """Whether a launch took a path that a policy names: by every setting that both show, or if none, by its label."""
    if target.family and path.family != target.family:
        return False
    pairs = ((getattr(path, name), getattr(target, name)) for name in PATH_FIELDS if name != "family")
    agreements = [ours == theirs for ours, theirs in pairs if ours is not None and theirs is not None]
    return all(agreements) if agreements else path.label == target.label
