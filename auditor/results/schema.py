"""The audit's JSON, as typed records. It is written from these and read back into them.

Schema 1 only ever gains keys. A key that an earlier release did not write has a default here.
"""

from typing import Annotated, Any

from msgspec import UNSET, Meta, Struct, UnsetType

SCHEMA = 1

Size = Annotated[int, Meta(ge=1, le=1 << 62)]
Count = Annotated[int, Meta(ge=0, le=1 << 62)]
# The known fields of a Path. Where launches took that path, the fields of a KindRecord are among them.
PathFields = dict[str, bool | int | str]


class Coverage(Struct, frozen=True):
    """How much of the trace the audit saw. Times of GEMMs include their helper kernels."""

    kernel_launches: int = 0
    kernel_ns: int = 0
    gemm_launches: int = 0
    gemm_ns: int = 0
    known_path_ns: int = 0
    known_m_ns: int = 0
    known_shape_ns: int = 0
    judged_launches: int = 0  # that a rule concerned and decided
    judged_ns: int = 0
    hidden_graph_replays: int = 0
    hidden_graph_ns: int = 0
    conflict_ns: int = 0  # two sources of the shape disagreed, so neither was used
    checked_ns: int = 0  # the path and M are both known, so rules and signs could look at them
    unknown_kernel_ns: int = 0  # costly kernels that are not understood, and so may be GEMMs


class RankRecord(Struct):
    file: str
    process: int
    device: int
    gpu: str = ""
    arch: str = ""
    kernel_launches: int = 0
    kernel_ns: int = 0
    flagged_launches: int = 0
    disagrees: bool = False
    sms: Count = 0
    framework: str = ""


class KindRecord(Struct, omit_defaults=True, frozen=True):
    """What launches on one path have in common, besides the path itself."""

    dtype: str | None = None  # of the weights
    scaling: str | None = None
    x_dtype: str | None = None
    x_scaling: str | None = None
    out_dtype: str | None = None
    layout: str | None = None
    bias: bool | None = None
    grouped: bool | None = None
    experts: Size | None = None
    top_k: Size | None = None
    ep: Size = 1
    whole_mlp: bool = False
    site: str | None = None
    place: str | None = None
    site_order: int = 0
    kernel: str = ""  # the name of one such launch


class GroupRecord(Struct, gc=False):
    """The launches of one rank, path, shape, site and kind of step. The CSV has all but the last two."""

    family: str
    path: str
    dtype: str | None
    m_min: Size | None
    m_max: Size | None
    n_min: Size | None
    n_max: Size | None
    k_min: Size | None
    k_max: Size | None
    shape_source: str
    file: str
    process: int
    device: int
    batch: Size | None
    launches: Size
    time_ns: Count
    helper_ns: Count
    violates: str
    site: str | None = None
    phase: str | None = None
    tokens: Count | None = None
    draft: bool = False  # a step of a speculative run's draft model
    experts: Size | None = None
    top_k: Size | None = None
    rows_per_expert: float | None = None
    mean_ns: float | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    share_of_reach: float | None = None
    headroom_ns: int | None = None
    suspect: str | None = None
    boxes: int = 0  # the bounds enclose this many separate sets of shapes; 0 where that was not saved
    kind: Count | None = None  # indexes `kinds`


class ShapeRecord(Struct, gc=False):
    """Some of the launches behind a finding or suspect."""

    path: PathFields
    launches: Size
    time_ns: Count
    helper_ns: Count = 0
    recoverable_ns: int | None = None
    instead: PathFields | None = None
    m_min: Size | None = None
    m_max: Size | None = None
    n_min: Size | None = None
    n_max: Size | None = None
    k_min: Size | None = None
    k_max: Size | None = None
    n_likely: Size | None = None
    batch: Size | None = None
    boxes: int = 1
    gpu: str = ""
    arch: str = ""
    phase: str | None = None
    tokens: Count | None = None
    draft: bool = False  # a step of a speculative run's draft model
    rank: Count | None = None  # indexes `ranks`
    kind: Count | None = None  # indexes `kinds`


class FindingRecord(Struct, kw_only=True):
    rule: str
    severity: str = "error"
    launches: int = 0
    time_ns: int = 0
    helper_ns: int = 0
    recoverable_ns: int | None = None
    estimated_launches: int = 0
    considered_launches: int = 0
    policy: str = ""
    when: str = "true"
    expect: str = "true"
    reason: str = ""
    advice: str = ""
    evidence: list[str] = []
    replay_command: str = ""
    mean_ns: float | None = None
    tflops: float | None = None
    gb_per_s: float | None = None
    share_of_reach: float | None = None
    shapes: list[ShapeRecord]


class SuspectRecord(FindingRecord, kw_only=True):
    replay_paths: list[str] = []
    rule_yaml: str = ""


class VerdictRecord(Struct):
    """The launches that got each verdict from one rule."""

    policy: str
    rule: str
    holds: int = 0
    violated: int = 0
    undecided: int = 0
    waived: int = 0
    lacks: list[str] = []  # the fields that would decide the undecided


class UntunedRecord(Struct):
    n: int | None
    k: int | None
    cause: str
    time_ns: int


class KernelTotal(Struct, frozen=True):
    kernel: str
    launches: int
    time_ns: int


class HeadroomRecord(Struct, frozen=True):
    """The GEMM time that could be won back. An estimate."""

    recoverable_ns: int = 0
    explained_ns: int = 0  # the part that a finding or suspect accounts for
    covered_ns: int = 0  # the GEMM time for which there is an estimate at all
    quantiser_ns: int = 0  # what slow quantisers could give back besides; they are no part of GEMM time


class SiteRecord(Struct):
    """The launches of one site in one phase, on all ranks."""

    site: str | None
    phase: str | None
    launches: int
    time_ns: int
    helper_ns: int
    mean_ns: float
    tflops: float | None
    gb_per_s: float | None
    share_of_reach: float | None
    bound: str | None
    headroom_ns: int | None


class AuditRecord(Struct, kw_only=True):
    schema: int
    exit_status: int = 0
    coverage: Coverage = Coverage()
    headroom: HeadroomRecord = HeadroomRecord()
    ranks: list[RankRecord] = []
    policies: list[str] = []
    verdicts: list[VerdictRecord] = []
    findings: list[FindingRecord]
    suspects: list[SuspectRecord] = []
    untuned: list[UntunedRecord] = []
    table_problems: list[str] = []
    unknown_kernels: list[KernelTotal] = []
    failures: list[str] = []
    doubts: list[str] = []
    notes: list[str] = []
    phases: list[SiteRecord] = []
    sites: list[SiteRecord] = []
    groups: list[GroupRecord] = []
    kinds: list[PathFields] = []
    replay: dict[str, Any] | UnsetType = UNSET
