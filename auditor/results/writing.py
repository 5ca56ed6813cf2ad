"""An audit as the records of its schema."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TYPE_CHECKING, TypeVar

import msgspec

from auditor.model.bounds import Shape
from auditor.model.group import Group
from auditor.policy.findings import Finding, Flagged
from auditor.policy.judgement import HOLDS, UNDECIDED, VIOLATED, WAIVED
from auditor.results import schema
from auditor.results.totals import Totals, by_phase, phase_of
from auditor.suspects import Suspect

if TYPE_CHECKING:
    from auditor.results.audit import Audit

R = TypeVar("R", bound=schema.FindingRecord)


def limits(shape: Shape) -> list[int | None]:
    """m_min to k_max, with None for a bound that says nothing."""
    ends: list[int | None] = []
    for bounds in shape.hull:
        ends += (bounds.low, bounds.high) if bounds.bounded else (bounds.low if bounds.low > 1 else None, None)
    return ends


def rows_per_expert(group: Group) -> float | None:
    """The mean over all experts, whether or not the router chose them."""
    pairs, experts = group.shape.hull.m.value, group.gemm.experts
    return pairs / (experts * group.gemm.ep) if pairs and experts else None


class Writer:
    def __init__(self, audit: "Audit") -> None:
        self._audit = audit
        self._rank_numbers = {run.rank: number for number, run in enumerate(audit.ranks)}
        self._kind_numbers: dict[tuple, int] = {}
        self._kinds: list[schema.PathFields] = []

    def record(self) -> schema.AuditRecord:
        audit, judgement, headroom = self._audit, self._audit.judgement, self._audit.survey.headroom
        return schema.AuditRecord(
            schema=schema.SCHEMA,
            exit_status=audit.exit_status,
            coverage=audit.coverage,
            headroom=schema.HeadroomRecord(
                headroom.recoverable_ns, headroom.explained_ns, headroom.covered_ns, headroom.quantiser_ns
            ),
            ranks=self._ranks(),
            policies=audit.policies,
            verdicts=self._verdicts(),
            findings=[self._finding(schema.FindingRecord, each) for each in judgement.findings],
            suspects=[self._suspect(each) for each in audit.suspicions],
            untuned=[schema.UntunedRecord(each.n, each.k, each.cause, each.time_ns) for each in judgement.untuned],
            table_problems=judgement.table_problems,
            unknown_kernels=audit.unknown_kernels,
            failures=audit.failures,
            doubts=audit.doubts,
            notes=audit.notes,
            phases=self.phases(),
            sites=self.sites(),
            groups=self.groups(),
            kinds=self._kinds,
            replay=audit.evidence.to_dict() if audit.evidence else msgspec.UNSET,
        )

    def sites(self) -> list[schema.SiteRecord]:
        return [self._site(each.site, each.phase, each.groups) for each in self._audit.by_site]

    def phases(self) -> list[schema.SiteRecord]:
        return [self._site("", phase, groups) for phase, groups in by_phase(self._audit.by_site).items()]

    def _site(self, site: str, phase: str, groups: Sequence[Group]) -> schema.SiteRecord:
        totals = Totals.of(groups, self._audit.survey)
        helper_ns = sum(group.helper_ns for group in groups)
        return schema.SiteRecord(
            site=site or None,
            phase=str(phase) or None,
            launches=totals.launches,
            time_ns=totals.total_ns - helper_ns,
            helper_ns=helper_ns,
            mean_ns=totals.mean_ns,
            tflops=totals.rate.tflops,
            gb_per_s=totals.rate.gb_per_s,
            share_of_reach=totals.rate.share,
            bound=totals.rate.bound,
            headroom_ns=totals.headroom_ns,
        )

    def groups(self) -> list[schema.GroupRecord]:
        """Groups that differ only in what no column shows, such as their grids, share a row. The costliest is first."""
        violated, suspected = self._audit.violated, self._audit.suspected
        records = []
        for run in self._audit.ranks:
            alike = defaultdict(list)
            for group in run.groups:
                flags = violated.get(group), suspected.get(group)
                shape = group.shape
                alike[self._kind(group), shape.hull, shape.sources, group.gemm.batch, group.step, flags].append(group)
            records += [self._group(members, kind) for (kind, *_), members in alike.items()]
        return sorted(records, key=lambda record: -record.time_ns)

    def _group(self, members: Sequence[Group], kind: int) -> schema.GroupRecord:
        first, audit = members[0], self._audit
        gemm, rank, rate = first.gemm, first.rank, audit.survey.rates.of(members)
        launches = time_ns = helper_ns = boxes = 0
        for group in members:
            launches += group.launches
            time_ns += group.time_ns
            helper_ns += group.helper_ns
            boxes = max(boxes, len(group.shape.boxes))
        m_min, m_max, n_min, n_max, k_min, k_max = limits(gemm.shape)
        return schema.GroupRecord(
            family=first.path.family,
            path=first.path.label,
            dtype=gemm.dtype,
            m_min=m_min,
            m_max=m_max,
            n_min=n_min,
            n_max=n_max,
            k_min=k_min,
            k_max=k_max,
            shape_source=gemm.shape.source,
            file=rank.file,
            process=rank.process,
            device=rank.device,
            batch=gemm.batch,
            launches=launches,
            time_ns=time_ns,
            helper_ns=helper_ns,
            violates=" ".join(audit.violated.get(first, ())),
            site=first.site.name if first.site else None,
            phase=str(phase_of(first)) or None,
            tokens=first.step.tokens if first.step else None,
            draft=bool(first.step and first.step.draft),
            experts=gemm.experts,
            top_k=gemm.top_k,
            rows_per_expert=rows_per_expert(first),
            mean_ns=(time_ns + helper_ns) / launches,
            tflops=rate.tflops,
            gb_per_s=rate.gb_per_s,
            share_of_reach=rate.share,
            headroom_ns=audit.survey.headroom.of(members),
            suspect=audit.suspected.get(first),
            boxes=boxes,
            kind=kind,
        )

    def _kind(self, group: Group) -> int:
        """Its index in `kinds`, which gains it if it is new."""
        record = _kind_record(group)
        number = self._kind_numbers.setdefault((group.path, record), len(self._kinds))
        if number == len(self._kinds):
            self._kinds.append(group.path.known() | msgspec.to_builtins(record) | {"kernel": group.launch.name})
        return number

    def _ranks(self) -> list[schema.RankRecord]:
        return [
            schema.RankRecord(
                file=run.rank.file,
                process=run.rank.process,
                device=run.rank.device,
                gpu=run.rank.gpu.name,
                arch=run.rank.gpu.arch,
                kernel_launches=run.kernel_launches,
                kernel_ns=run.kernel_ns,
                flagged_launches=self._audit.flagged_launches(run),
                disagrees=run.rank in self._audit.disagreements,
                sms=run.rank.gpu.sms,
                framework=run.framework,
            )
            for run in self._audit.ranks
        ]

    def _verdicts(self) -> list[schema.VerdictRecord]:
        return [
            schema.VerdictRecord(
                policy=tally.policy,
                rule=tally.rule.id,
                holds=tally.launches(HOLDS),
                violated=tally.launches(VIOLATED),
                undecided=tally.launches(UNDECIDED),
                waived=tally.launches(WAIVED),
                lacks=list(tally.lacks),
            )
            for tally in self._audit.judgement.tallies
        ]

    def _finding(self, made: type[R], finding: Finding) -> R:
        totals = Totals.of([each.group for each in finding.flagged], self._audit.survey)
        return made(
            rule=finding.rule,
            severity=finding.severity,
            launches=finding.launches,
            time_ns=finding.time_ns,
            helper_ns=finding.helper_ns,
            recoverable_ns=finding.recoverable_ns,
            estimated_launches=finding.estimated_launches,
            considered_launches=finding.considered,
            policy=finding.policy,
            when=finding.when,
            expect=finding.expect,
            reason=finding.reason,
            advice=finding.advice,
            evidence=list(finding.evidence),
            replay_command=self._audit.replay_command(finding),
            mean_ns=totals.mean_ns,
            tflops=totals.rate.tflops,
            gb_per_s=totals.rate.gb_per_s,
            share_of_reach=totals.rate.share,
            shapes=[self._shape(each) for each in finding.flagged],
        )

    def _suspect(self, suspect: Suspect) -> schema.SuspectRecord:
        record = self._finding(schema.SuspectRecord, suspect)
        record.replay_paths, record.rule_yaml = list(suspect.replay), suspect.as_rule
        return record

    def _shape(self, flagged: Flagged) -> schema.ShapeRecord:
        group = flagged.group
        kind = self._kind(group)
        m_min, m_max, n_min, n_max, k_min, k_max = limits(group.shape)
        return schema.ShapeRecord(
            path={name: value for name, value in self._kinds[kind].items() if name != "kernel"},
            launches=group.launches,
            time_ns=group.time_ns,
            helper_ns=group.helper_ns,
            recoverable_ns=flagged.recoverable_ns,
            instead=flagged.instead.known() if flagged.instead else None,
            m_min=m_min,
            m_max=m_max,
            n_min=n_min,
            n_max=n_max,
            k_min=k_min,
            k_max=k_max,
            n_likely=self._audit.likely_widths.get(group.weight),
            batch=group.gemm.batch,
            boxes=len(group.shape.boxes),
            gpu=group.rank.gpu.name,
            arch=group.rank.gpu.arch,
            phase=str(phase_of(group)) or None,
            tokens=group.step.tokens if group.step else None,
            draft=bool(group.step and group.step.draft),
            rank=self._rank_numbers[group.rank],
            kind=kind,
        )


def _kind_record(group: Group) -> schema.KindRecord:
    gemm, site = group.gemm, group.site
    return schema.KindRecord(
        dtype=gemm.dtype,
        scaling=gemm.w.scaling,
        x_dtype=gemm.x.type.name if gemm.x.type else None,
        x_scaling=gemm.x.scaling,
        out_dtype=gemm.out.name if gemm.out else None,
        layout=gemm.layout,
        bias=gemm.bias,
        grouped=gemm.grouped,
        experts=gemm.experts,
        top_k=gemm.top_k,
        ep=gemm.ep,
        whole_mlp=group.whole_mlp,
        site=site.name if site else None,
        place=str(site.place) if site else None,
        site_order=site.order if site else 0,
    )
