"""Everything that a trace shows around one GEMM, reduced to the few distinct contexts that it repeats."""

from typing import NamedTuple

import numpy as np

from auditor import libraries
from auditor.columns import Column, distinct, intern, take
from auditor.model.bounds import Bounds
from auditor.model.call import Call
from auditor.model.gemm import Gemm
from auditor.model.kernel import Kernel, Role
from auditor.model.numbers import FP8
from auditor.model.path import Path
from auditor.model.signature import Signature
from auditor.model.step import Step
from auditor.shapes.gaps import Gap, Lead, Trail
from auditor.shapes.grammar import Spot
from auditor.shapes.layers import Layers
from auditor.shapes.sequence import Sequence
from auditor.shapes.steps import UNKNOWN_MODEL, Passes


class Context(NamedTuple):
    launch: Signature
    kernel: Kernel
    path: Path
    gemm: Gemm  # as its name and grid show it
    lead: Lead[Kernel]
    trail: Trail[Kernel]
    leading: tuple[Kernel, ...]  # its helpers, nearest first
    trailing: tuple[Kernel, ...]
    quantiser: Kernel | None  # what wrote its input
    call: Call | None
    in_graph: bool
    spot: Spot | None
    model: int
    tokens: Bounds | None  # of its layer; for a head, of its step
    tokens_conflict: bool
    step: Step | None
    launches: int
    time_ns: int

    @property
    def library(self) -> libraries.Library | None:
        return libraries.library_of(self.path.family)


class Surroundings(NamedTuple):
    """The stages before contexts, of one rank."""

    sequence: Sequence
    gap: Column
    gaps: list[Gap]
    layers: Layers
    passes: Passes


def find_contexts(
    around: Surroundings, call: Column, calls: list[Call], duration_ns: Column
) -> tuple[Column, list[Context]]:
    """The distinct contexts, and which of them each GEMM is in."""
    sequence, gap, gaps, layers, passes = around
    signature, in_graph = sequence.signature[sequence.gemms], sequence.in_graph[sequence.gemms]
    lead_of_gap, leads = intern(each.lead for each in gaps)
    trail_of_gap, trails = intern(each.trail for each in gaps)
    lead, trail = lead_of_gap[gap[:-1]], trail_of_gap[gap[1:]]
    model, kind = take(passes.model, passes.step, UNKNOWN_MODEL), take(passes.kind, passes.step)
    near = _tokens_nearby(gap, gaps, passes.step < 0)
    columns = (signature, lead, trail, call, in_graph, layers.spot, model, passes.rows, passes.conflict, kind, near)
    codes, examples = distinct(*columns)
    totals = np.bincount(codes), np.bincount(codes, duration_ns)

    contexts = []
    for row in zip(
        *(column[examples].tolist() for column in columns), *(each.tolist() for each in totals), strict=True
    ):
        (
            code,
            lead_at,
            trail_at,
            call_at,
            graphed,
            spot,
            model_at,
            rows,
            conflict,
            kind_at,
            nearby,
            launches,
            time_ns,
        ) = row
        kernel = sequence.kernels[code]
        assert kernel.path and kernel.gemm
        feeder = leads[lead_at].feeder
        quantiser = feeder if feeder and feeder.feeds == kernel.gemm.x.scaling else None
        leading = leads[lead_at].run and _leading_helpers(leads[lead_at].run, kernel.gemm, quantiser)
        contexts.append(
            Context(
                launch=sequence.signatures[code],
                kernel=kernel,
                path=kernel.path,
                gemm=kernel.gemm,
                lead=leads[lead_at],
                trail=trails[trail_at],
                leading=leading,
                trailing=trails[trail_at].run and _trailing_helpers(trails[trail_at].run, leading),
                quantiser=quantiser,
                call=calls[call_at] if call_at >= 0 else None,
                in_graph=graphed,
                spot=layers.spots[spot] if spot >= 0 else None,
                model=model_at,
                tokens=passes.sizes[rows] if rows >= 0 else None,
                tokens_conflict=conflict,
                step=passes.kinds[kind_at] if kind_at >= 0 else Step(nearby) if nearby else None,
                launches=launches,
                time_ns=round(time_ns),
            )
        )
    return codes, contexts


def _tokens_nearby(gap: Column, gaps: list[Gap], is_outside_steps: Column) -> Column:
    """For a GEMM outside any step, the rows of the norms on both sides of it if they agree, or else 0."""
    nearby = np.zeros(len(is_outside_steps), np.int32)
    if not is_outside_steps.any():
        return nearby
    rows = np.array([max((c.rows for c in each.counts if not c.is_activation), default=0) for each in gaps])
    if len(counting := np.flatnonzero((rows > 0)[gap])):
        asked = np.flatnonzero(is_outside_steps)
        after = np.searchsorted(counting, asked, "right")
        ours, theirs = (rows[gap[counting[at.clip(0, len(counting) - 1)]]] for at in (after - 1, after))
        nearby[asked] = np.where(ours == theirs, ours, 0)
    return nearby


def _leading_helpers(run: tuple[Kernel, ...], gemm: Gemm, quantiser: Kernel | None) -> tuple[Kernel, ...]:
    """Fills and copies count only where they pad: after the quantiser, or as a concatenation before an FP8 GEMM."""
    roles = [each.role for each in run]
    if quantiser or (gemm.w.type == FP8 and Role.CONCAT in roles):
        return run
    if roles[:2] == [Role.CONVERT, Role.PREPARE]:
        return run[:2]
    return tuple(run[: next((at for at, role in enumerate(roles) if role != Role.PREPARE), len(run))])


def _trailing_helpers(run: tuple[Kernel, ...], leading: tuple[Kernel, ...]) -> tuple[Kernel, ...]:
    """A conversion counts only where it turns the product of converted operands back."""
    finishing = next((index for index, each in enumerate(run) if each.role != Role.FINISH), len(run))
    converts_back = any(each.role == Role.CONVERT for each in leading)
    return run[: finishing + 1] if converts_back else run[:finishing]
