"""Reads a saved audit back into the findings, suspects and groups that a replay or a race plans from.

The file is data. Nothing in it is imported or run, and a name in it means only what its reader looks up.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path as File
from typing import TypeVar

import msgspec

from auditor.errors import InputError, read_text
from auditor.libraries import number_type
from auditor.model.bounds import UNBOUNDED, Bounds, Box, Shape
from auditor.model.gemm import Gemm, Operand
from auditor.model.gpu import Gpu
from auditor.model.group import Group, Rank
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Phase, Place, Site, Step
from auditor.policy.findings import Finding, Flagged
from auditor.results import schema
from auditor.suspects import Suspect

MAX_RESULT_BYTES = 2 << 30  # about three million groups
_FIRST_BYTES = 1024  # `exit_status` comes early, and so does `coverage` where a tool has sorted the keys
F = TypeVar("F", bound=Finding)
T = TypeVar("T")


@dataclass
class SavedAudit:
    """What a plan needs of an audit. In one read from a file, a finding's groups are not those in `groups`."""

    groups: list[Group] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    frameworks: dict[Rank, str] = field(default_factory=dict)
    likely_n: dict[Group, int] = field(default_factory=dict)  # for flagged groups whose N is not exact; never a bound
    unions: set[Group] = field(default_factory=set)  # whose upper bounds on M, N and K need not occur together


class _Version(msgspec.Struct):
    schema: int


def is_saved_audit(file: File) -> bool:
    """Tells a saved audit from a trace in JSON, by how it starts. Bad content is left for the reader to name."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        start = stream.read(_FIRST_BYTES).replace(b"\0", b"")  # so that UTF-16 is known too, and refused by name
    return any(key in start for key in (b'"exit_status"', b'"gemm_launches"'))


def read_audit(file: File) -> SavedAudit:
    text = read_text(file, MAX_RESULT_BYTES)
    try:
        version = msgspec.json.decode(text, type=_Version).schema
        if version != schema.SCHEMA:
            raise InputError(f"{file}: schema {version} is not one that this release reads")
        return _Reader(msgspec.json.decode(text, type=schema.AuditRecord)).read()
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: not a saved audit: {error}") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{file}: not the output of --format json: {error}") from None


@dataclass(frozen=True)
class _Kind:
    path: Path
    gemm: Gemm
    site: Site | None
    launch: Signature
    whole_mlp: bool


class _Reader:
    def __init__(self, record: schema.AuditRecord) -> None:
        self._record = record
        self._ranks = [Rank(r.file, r.process, r.device, Gpu.of(r.gpu, r.arch, r.sms)) for r in record.ranks]
        self._kinds = [_kind(fields) for fields in record.kinds]
        self._saved = SavedAudit()

    def read(self) -> SavedAudit:
        record, saved = self._record, self._saved
        saved.frameworks = {rank: each.framework for rank, each in zip(self._ranks, record.ranks, strict=True)}
        saved.findings = [self._finding(Finding, each) for each in record.findings]
        for each in record.suspects:
            suspect = self._finding(Suspect, each)
            if len(each.replay_paths) == 2:
                suspect.replay = (each.replay_paths[0], each.replay_paths[1])
            saved.suspects.append(suspect)
        saved.groups = self._groups()
        return saved

    def _groups(self) -> list[Group]:
        ranks = {rank[:3]: rank for rank in self._ranks}
        # The first release saved a path's settings only where it was flagged, and elsewhere just its label.
        shapes = (shape for each in (*self._record.findings, *self._record.suspects) for shape in each.shapes)
        flagged = {(s.path["family"], s.path["label"], s.path.get("dtype")): s.path for s in shapes if s.kind is None}
        by_label: dict[tuple, _Kind] = {}
        groups = []
        for row in self._record.groups:
            if row.kind is None:
                label = (row.family, row.path, row.dtype)
                if label not in by_label:
                    bare: schema.PathFields = {"family": row.family, "label": row.path, "dtype": row.dtype or ""}
                    by_label[label] = _kind(flagged.get(label, bare))
                kind = by_label[label]
            else:
                kind = _item(self._kinds, row.kind, "kind")
            where = (row.file, row.process, row.device)
            groups.append(self._group(row, kind, ranks.get(where) or Rank(*where, Gpu()), row.shape_source))
        return groups

    def _finding(self, made: type[F], record: schema.FindingRecord) -> F:
        return made(
            rule=record.rule,
            severity=record.severity,
            flagged=[self._flagged(shape) for shape in record.shapes],
            considered=record.considered_launches,
            when=record.when,
            expect=record.expect,
            policy=record.policy,
            reason=record.reason,
            evidence=tuple(record.evidence),
            advice=record.advice,
        )

    def _flagged(self, shape: schema.ShapeRecord) -> Flagged:
        kind = _kind(shape.path) if shape.kind is None else _item(self._kinds, shape.kind, "kind")
        if shape.rank is None:
            alike = (rank for rank in self._ranks if (rank.gpu.name, rank.gpu.arch) == (shape.gpu, shape.arch))
            rank = next(alike, Rank("", 0, 0, Gpu.of(shape.gpu, shape.arch)))
        else:
            rank = _item(self._ranks, shape.rank, "rank")
        group = self._group(shape, kind, rank, "saved")
        if shape.n_likely:
            self._saved.likely_n[group] = shape.n_likely
        instead = msgspec.convert(shape.instead, Path) if shape.instead else None
        return Flagged(group, instead, shape.recoverable_ns)

    def _group(self, row: schema.GroupRecord | schema.ShapeRecord, kind: _Kind, rank: Rank, source: str) -> Group:
        box = Box(_bounds(row.m_min, row.m_max), _bounds(row.n_min, row.n_max), _bounds(row.k_min, row.k_max))
        shape = Shape(frozenset([box]), () if source == "unknown" else tuple(source.split("+")))
        step = Step(row.tokens, msgspec.convert(row.phase or "", Phase), row.draft) if row.tokens or row.phase else None
        group = Group(rank, kind.launch, kind.path, replace(kind.gemm, shape=shape, batch=row.batch), kind.site, step)
        group.whole_mlp = kind.whole_mlp
        group.launches, group.time_ns, group.helper_ns = row.launches, row.time_ns, row.helper_ns
        if row.boxes != 1 and not shape.exact:
            self._saved.unions.add(group)
        return group


def _kind(fields: schema.PathFields) -> _Kind:
    record = msgspec.convert(fields, schema.KindRecord)
    gemm = Gemm(
        w=Operand(number_type(record.dtype), record.scaling),
        x=Operand(number_type(record.x_dtype), record.x_scaling),
        out=number_type(record.out_dtype),
        layout=record.layout,
        bias=record.bias,
        grouped=record.grouped,
        experts=record.experts,
        top_k=record.top_k,
        ep=record.ep,
    )
    site = Site(record.site, msgspec.convert(record.place, Place), record.site_order) if record.site else None
    return _Kind(msgspec.convert(fields, Path), gemm, site, Signature(record.kernel), record.whole_mlp)


def _bounds(low: int | None, high: int | None) -> Bounds:
    if low and high and low > high:
        raise msgspec.ValidationError(f"a lower bound of {low} lies above its upper bound of {high}")
    return Bounds(low or 1, high or UNBOUNDED)


def _item(items: list[T], index: int, what: str) -> T:
    if index >= len(items):
        raise msgspec.ValidationError(f"there is no {what} {index}")
    return items[index]
