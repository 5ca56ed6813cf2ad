"""How many rows a layer's GEMMs multiply, from the kernels in the layer whose grids count tokens."""

from collections.abc import Sequence
from typing import NamedTuple

from auditor.model.bounds import Bounds, cdiv
from auditor.shapes.gaps import Gap

NORM_ROWS_EACH = (1, 2, 4, 8, 16, 32, 64)  # what Inductor's tuning may give one workgroup of a norm
# vLLM and SGLang capture graphs for powers of two, and by default for every multiple of 8 up to 256.
DENSE_GRAPHS_UP_TO, GRAPH_SIZE_STEP = 256, 8


class Member(NamedTuple):
    """One GEMM of a layer."""

    before: Gap
    after: Gap
    in_graph: bool
    has_grid: bool
    grouped: bool
    after_grouped: bool


class Tally(NamedTuple):
    """What one layer shows of its tokens."""

    rows: int = 0  # as counted by kernels that ran like its GEMMs: all eagerly, or in a graph
    unpadded: int = 0  # as counted by an eager kernel, between the graphs that hold its GEMMs
    norm_workgroups: int = 0
    in_graph: bool = False
    has_grids: bool = True
    conflict: bool = False


def tally(members: Sequence[Member]) -> Tally:
    counted: dict[bool, set[int]] = {False: set(), True: set()}
    for member in members:
        # The gap that holds the attention kernels belongs to the GEMMs on both sides of it.
        for gap in (member.before, member.after) if member.after.marks in ("A", "V") else (member.before,):
            for count in gap.counts:
                # Among experts, an activation's rows are pairs.
                if not (count.is_activation and member.after_grouped):
                    counted[count.in_graph].add(count.rows)
    in_graph = any(member.in_graph for member in members)
    alike, eager = (counted[True], counted[False]) if in_graph else (counted[False] | counted[True], set())
    if not alike and not eager:
        alike = _quantised_rows(members)
    conflict = len(alike) > 1 or len(eager) > 1 or bool(alike and eager and max(eager) > max(alike))
    norm_workgroups = next((each.before.norm_workgroups for each in members if each.before.norm_workgroups), 0)
    if conflict:
        return Tally(conflict=True)
    has_grids = any(member.has_grid for member in members)
    return Tally(max(alike, default=0), max(eager, default=0), norm_workgroups, in_graph, has_grids)


def _quantised_rows(members: Sequence[Member]) -> set[int]:
    """In a layer with no other count, the rows on which all of the dense GEMMs' quantisers agree."""
    feeders = (member.before.lead.feeder for member in members if not member.grouped)
    rows = {feeder.shape.hull.m.value or 0 for feeder in feeders if feeder} - {0}
    return rows if len(rows) == 1 else set()


def padded_rows(layer: Tally, step_rows: int, marked_tokens: int) -> Bounds | None:
    """A layer's M. With no count of its own, it has its step's or the mark's if its norm's grid agrees."""
    if layer.rows or layer.conflict:
        return Bounds.exactly(layer.rows) if layer.rows else None
    tokens = layer.unpadded or step_rows or marked_tokens
    if not tokens:
        return None
    workgroups = layer.norm_workgroups
    if not layer.in_graph:
        agrees = any(cdiv(tokens, each) == workgroups for each in NORM_ROWS_EACH)
        return Bounds.exactly(tokens) if agrees else None
    if workgroups:
        rows_each = next((each for each in NORM_ROWS_EACH if workgroups * each >= tokens), 0)
        padded = Bounds.tiles(workgroups, rows_each).meet(Bounds(tokens)) if rows_each else None
        return padded if padded and (rows_each == 1 or padded.low <= graph_sizes(tokens).high) else None
    return _up_to_power_of_two(tokens) if layer.unpadded or not layer.has_grids else None


def graph_sizes(tokens: int) -> Bounds:
    """The rows of the graph that an engine with its default sizes replays for a step."""
    if tokens <= DENSE_GRAPHS_UP_TO and tokens % GRAPH_SIZE_STEP == 0:
        return Bounds.exactly(tokens)
    return _up_to_power_of_two(tokens)


def _up_to_power_of_two(tokens: int) -> Bounds:
    """Users who cut the list of graph sizes keep the powers of two."""
    return Bounds(tokens, 1 << (tokens - 1).bit_length())
