"""Groups layers into steps, and says how many tokens each had, in which phase, and of which model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from auditor.columns import Column, distinct, distinct_runs, intern, spans, take
from auditor.model.bounds import Bounds
from auditor.model.step import Phase, Place, Step
from auditor.shapes.gaps import Gap
from auditor.shapes.layers import Layers
from auditor.shapes.marks import Marks
from auditor.shapes.sequence import Sequence
from auditor.shapes.tokens import Member, Tally, graph_sizes, padded_rows, tally

# Speculation drafts fewer tokens than this a step, so that so many passes of one depth show a single model.
SINGLE_MODEL_STEPS = 16
MAX_UNMATCHED_STEPS = 8  # that each count as a model of their own; more would share no evidence to any use
UNKNOWN_MODEL = -1


@dataclass
class Passes:
    """The forward passes of a rank."""

    # One row a GEMM:
    step: Column  # or -1
    rows: Column  # indexes `sizes`, or is -1
    conflict: Column  # its layer's kernels count different numbers of tokens
    # One row a step:
    first: Column  # GEMM
    last: Column
    kind: Column  # indexes `kinds`
    model: Column  # indexes `depths`, or is UNKNOWN_MODEL

    sizes: list[Bounds]
    kinds: list[Step]
    depths: list[int]  # each model's layers; 0 for a pass that is not whole


class _Finder:
    """Holds one row a layer, in which a head and a GEMM with no place count as layers."""

    def __init__(self, sequence: Sequence, gap: Column, gaps: list[Gap], layers: Layers, mark: Column) -> None:
        self.sequence, self.gap, self.gaps, self.layers = sequence, gap, gaps, layers
        self.starts = layers.starts()
        self.lengths = spans(self.starts, len(layers.spot))
        self.is_head = layers.at(Place.HEAD)[self.starts]
        self.is_layer = (layers.spot[self.starts] >= 0) & ~self.is_head
        self.mark = mark[self.starts]

        between = np.array(["S" in each.marks for each in gaps])[gap[self.starts]]
        self.opens = between | np.append(False, self.is_head[:-1])  # a step certainly begins here
        begins = self.opens | np.array(["|" in each.marks for each in gaps])[gap[self.starts]]
        begins[1:] |= self.mark[1:] != self.mark[:-1]
        self.step_starts = np.flatnonzero(begins)
        self.step = np.cumsum(begins) - 1

    def each_step(self, reduce: np.ufunc, values: Column) -> Column:
        return reduce.reduceat(values, self.step_starts)

    def agreed(self, values: Column) -> Column:
        """For each step, the one positive value that its layers have, or else 0."""
        largest = self.each_step(np.maximum, values)
        return np.where(self.each_step(np.minimum, np.where(values > 0, values, values.max())) == largest, largest, 0)

    def tallies(self) -> tuple[Column, list[Tally]]:
        sequence, gap, gaps = self.sequence, self.gap, self.gaps
        signature = sequence.signature[sequence.gemms]
        has_grid = np.array([each.workgroups > 0 for each in sequence.signatures])[signature]
        grouped = sequence.flags(lambda kernel: bool(kernel.gemm and kernel.gemm.grouped))[signature]
        facts = (sequence.in_graph[sequence.gemms], has_grid, grouped, np.append(False, grouped[:-1]))
        placed = self.layers.spot >= 0
        member, examples = distinct(gap[:-1] * placed, gap[1:] * placed, *facts)
        members = [Member(gaps[gap[at]], gaps[gap[at + 1]], *(bool(fact[at]) for fact in facts)) for at in examples]
        kind, examples = distinct_runs(member, self.starts)
        ends = self.starts + self.lengths
        same, found = intern(tally([members[code] for code in member[self.starts[at] : ends[at]]]) for at in examples)
        return np.where(self.is_layer, same[kind], len(found)), [*found, Tally()]

    def broken(self) -> Column:
        """Whether kernels may be missing in each layer, or between a head and its sampler."""
        gap, gaps = self.gap, self.gaps
        before = np.array([each.broken for each in gaps])[gap[:-1]]
        # A break between two layers is the later one's, unless the earlier one may have lost its last GEMMs there.
        is_shared = [each.marks in ("A", "V") or (self.sequence.is_lossy and "|" not in each.marks) for each in gaps]
        after = (np.array([each.broken for each in gaps]) & is_shared)[gap[1:]]
        unsampled = np.array(["S" in each.marks and not each.trail.reaches_sampler for each in gaps])
        return np.where(
            self.is_head, unsampled[gap[self.starts + 1]], np.logical_or.reduceat(before | after, self.starts)
        )

    def twins(self, tally_kind: Column) -> Column:
        """Equal for layers that have the very same launches in the same places."""
        launch, _ = distinct(self.sequence.signature[self.sequence.gemms], self.layers.spot)
        return distinct(distinct_runs(launch, self.starts)[0], tally_kind, self.head_rows)[0]

    @cached_property
    def head_rows(self) -> Column:
        """For each head, the tokens that it sampled, where a gather or the sampler shows them."""
        gathered = np.array([each.lead.gather.rows if each.lead.gather else 0 for each in self.gaps])
        sampled = np.array([each.trail.sampler.rows if each.trail.sampler else 0 for each in self.gaps])
        fed = np.array([each.lead.feeder.shape.hull.m.value or 0 if each.lead.feeder else 0 for each in self.gaps])
        before, after = self.gap[self.starts], self.gap[self.starts + 1]
        rows = np.maximum.reduce([gathered[before], sampled[after], fed[before]])
        return np.where(self.is_head, rows, 0)


def find_steps(sequence: Sequence, gap: Column, gaps: list[Gap], layers: Layers, mark: Column, marks: Marks) -> Passes:
    """`mark` is each GEMM's step range. A layer that cannot be trusted loses its spots in `layers`."""
    if not layers.spots:
        nowhere, none = np.full(len(layers.spot), -1, np.int32), np.empty(0, np.int64)
        return Passes(nowhere, nowhere, nowhere >= 0, none, none, none, none, [], [], [])
    finder = _Finder(sequence, gap, gaps, layers, mark)
    step, step_mark = finder.step, finder.mark[finder.step_starts]
    marked = take(marks.step_of_range, step_mark)
    # A draft model's passes follow the target's inside one mark, with other numbers of tokens.
    marked_tokens = take(np.array([each.tokens for each in marks.steps], np.int64), marked, 0)
    marked_tokens[1:] *= step_mark[1:] != step_mark[:-1]

    kind, tallies = finder.tallies()
    step_rows = finder.agreed(np.array([each.rows or each.unpadded for each in tallies])[kind])
    case, examples = distinct(kind, step_rows[step], marked_tokens[step])
    size, found = intern(
        [
            None,
            *(
                padded_rows(tallies[kind[at]], int(step_rows[step[at]]), int(marked_tokens[step[at]]))
                for at in examples
            ),
        ]
    )
    size = size[1:][case] * finder.is_layer

    twin = finder.twins(kind)
    trusted = _trusted(finder, twin, size)
    size *= trusted
    layers.spot[np.repeat(~trusted, finder.lengths)] = -1
    step_size = finder.agreed(size)
    size = np.where(finder.is_head, step_size[step], size)

    model, depths = _models(finder, trusted, twin)
    in_graph = finder.each_step(np.logical_or, np.array([each.in_graph for each in tallies])[kind])
    head_rows = finder.each_step(np.maximum, finder.head_rows)
    case, examples = distinct(step_size, head_rows, in_graph, marked)
    kind_of_case, kinds = intern(
        _step(
            found[step_size[at]], int(head_rows[at]), in_graph[at], marks.steps[marked[at]] if marked[at] >= 0 else None
        )
        for at in examples
    )
    kind_of_step = _with_drafts_in_phase(kind_of_case[case], kinds, model, depths)
    real = finder.each_step(np.logical_or, finder.is_layer)
    number = np.where(real, np.cumsum(real) - 1, -1).astype(np.int32)
    first = finder.starts[finder.step_starts]
    return Passes(
        step=np.repeat(number[step], finder.lengths),
        rows=np.repeat(size - 1, finder.lengths),
        conflict=np.repeat(np.array([each.conflict for each in tallies])[kind], finder.lengths),
        first=first[real],
        last=(first + spans(first, len(layers.spot)) - 1)[real],
        kind=kind_of_step[real],
        model=model[real],
        sizes=[each for each in found if each],
        kinds=kinds,
        depths=depths,
    )


def _trusted(finder: _Finder, twin: Column, size: Column) -> Column:
    """The layers that are certainly whole."""
    broken, step = finder.broken(), finder.step
    trusted = ~broken
    unbroken_twins = np.bincount(twin, trusted)[twin]
    if finder.layers.is_damaged:  # not every loss shows in the numbering, but no two leave the same remains
        trusted &= unbroken_twins > 1
    if not finder.sequence.is_lossy:
        # Other threads' calls leave gaps in the numbering too. A layer is whole if it has an unbroken twin, and lies
        # between two layers of its size in one step.
        between_equals = (size[:-2] == size[1:-1]) & (size[2:] == size[1:-1]) & (step[:-2] == step[2:])
        in_sound_step = finder.each_step(np.logical_and, finder.is_layer | finder.is_head)[step]
        trusted[1:-1] |= between_equals & (broken & in_sound_step & (unbroken_twins > 0))[1:-1]
    return trusted


def _step(rows: Bounds | None, sampled: int, in_graph: bool, mark: Step | None) -> Step:
    """A decode step samples a token for each of its rows, apart from a graph's padding."""
    tokens = rows.value if rows else None
    if mark:
        return Step(tokens, mark.phase)
    if rows and (sampled or rows.high == 1):
        is_decode = rows.low <= (graph_sizes(sampled).high if in_graph and sampled else max(sampled, 1))
        return Step(tokens, Phase.DECODE if is_decode else Phase.PREFILL)
    return Step(tokens)


def _with_drafts_in_phase(kind: Column, kinds: list[Step], model: Column, depths: list[int]) -> Column:
    """A whole pass of fewer layers than the deepest is a draft's, in the phase of the target's step before it.

    New kinds are added to `kinds`.
    """
    is_draft = np.array([*(0 < depth < depths[0] for depth in depths), False])[model]
    target = np.maximum.accumulate(np.where(is_draft, 0, np.arange(len(kind))))
    case, examples = distinct(kind, kind[target], is_draft)
    in_phase = (Step(kinds[kind[at]].tokens, kinds[kind[target[at]]].phase, bool(is_draft[at])) for at in examples)
    codes, merged = intern([*kinds, *in_phase])
    new_codes, kinds[:] = codes[len(kinds) :], merged
    return new_codes[case]


def _models(finder: _Finder, trusted: Column, twin: Column) -> tuple[Column, list[int]]:
    """Whole steps with equally many layers are taken for one model. A damaged step is matched only if that is safe."""
    outputs = np.add.reduceat(finder.layers.at(Place.ATTENTION_OUT, Place.RECURRENT_OUT), finder.starts, dtype=np.int32)
    depth = finder.each_step(np.add, outputs)
    intact = finder.each_step(np.logical_and, trusted & (finder.is_layer | finder.is_head))
    opens = finder.opens[finder.step_starts]
    closes = np.append(opens[1:], False) | finder.each_step(np.logical_or, finder.is_head)
    whole = intact & opens & closes & (depth > 0)
    depths = np.unique(depth[whole])[::-1]
    if len(depths) == 1 and whole.sum() >= SINGLE_MODEL_STEPS:
        return np.zeros(len(depth), np.int32), depths.tolist()
    if finder.sequence.is_lossy:  # a step that lost whole layers looks like a pass of a shallower model
        depths = depths[:1]
        whole &= depth == depths.max(initial=0)
    model = np.full(len(depth), UNKNOWN_MODEL, np.int32)
    model[whole] = np.searchsorted(-depths, -depth[whole])
    # What is left of a target's step may be as deep as a whole pass of its draft model.
    in_first_model = np.bincount(twin, (model == 0)[finder.step] & finder.is_layer)[twin] > 0
    is_alike = finder.each_step(np.logical_or, in_first_model) | (whole.sum() >= SINGLE_MODEL_STEPS)
    model[(depth == depths.max(initial=-1)) & finder.each_step(np.logical_and, trusted) & is_alike] = 0
    unmatched = np.flatnonzero((model == UNKNOWN_MODEL) & finder.each_step(np.logical_or, finder.is_layer))
    if len(unmatched) > MAX_UNMATCHED_STEPS:
        return model, depths.tolist()
    model[unmatched] = len(depths) + np.arange(len(unmatched))
    # A trace of one step has nothing before it, but a step that ends in its head and has no stray GEMM is whole.
    seen = np.where(intact & closes & (depth >= depths.max(initial=0)), depth, 0)[unmatched]
    return model, [*depths.tolist(), *seen.tolist()]
