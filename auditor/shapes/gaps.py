"""The kernels between one GEMM and the next. A trace repeats few such gaps, and each distinct one is filled in once.

Gaps that differ only in their kernels' sizes have one outline, which is read once.
"""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from auditor.columns import Column, distinct_runs, intern
from auditor.model.kernel import NORMS, Kernel, Role
from auditor.shapes import sequence as launched

MAX_READ = 256  # kernels at each end of a gap; a step's sampler and input preparation have under a hundred
MAX_LEADING, MAX_TRAILING = 6, 3  # the most helpers that any library was seen to launch
_LEADING = (Role.FILL, Role.CONCAT, Role.PREPARE, Role.CONVERT)
_TRAILING = (Role.FINISH, Role.CONVERT)
_COUNTING = (Role.NORM, Role.ATTENTION, Role.ROTARY, Role.ACTIVATION)
_LETTERS = {Role.NORM: "N", Role.PLAIN_NORM: "N", Role.ACTIVATION: "a", Role.ROUTER: "R"}
_IN_GRAPH, _BROKEN, _STARTS_CHAIN, _FLAGS = 1, 2, 4, 8
K = TypeVar("K")  # a kernel, or a row of an outline that stands for one


class Lead(NamedTuple, Generic[K]):
    """What comes just ahead of a GEMM."""

    run: tuple[K, ...] = ()  # the fills, copies and conversions that may be its helpers, nearest first
    feeder: K | None = None  # the quantiser before them
    quantisers: tuple[int, ...] = ()  # how far back each kernel lies that only quantises
    glue: tuple[int, ...] = ()  # likewise, the general elementwise kernels on either side of those
    activation: K | None = None
    gather: K | None = None  # directly before it
    counter: K | None = None  # the nearest kernel with a workgroup for each row


class Trail(NamedTuple, Generic[K]):
    """What comes just after a GEMM."""

    run: tuple[K, ...] = ()  # the reductions and conversions that may be its helpers
    activation: K | None = None
    counter: K | None = None
    attends: bool = False  # attention reads its output
    copy: K | None = None  # directly after it
    sampler: K | None = None  # that reads its whole output
    reaches_sampler: bool = False  # with no break on the way


class Count(NamedTuple):
    """A kernel whose grid gives its layer's tokens."""

    rows: int
    in_graph: bool
    is_activation: bool


class Gap(NamedTuple):
    trail: Trail[Kernel]  # of the GEMM before
    lead: Lead[Kernel]  # of the GEMM after
    marks: str  # as the grammar reads them
    counts: frozenset[Count]
    norm_workgroups: int  # of a norm that gives each workgroup one row or several
    broken: bool  # within the layer of the GEMM after


class _Unique(Kernel):
    """A kernel that has no equal on its rank, so that its identity can stand for its two dozen fields."""

    __hash__ = object.__hash__
    __eq__ = object.__eq__


class _Row(NamedTuple):
    """All that reading a gap needs of one kernel."""

    at: int  # in its gap
    role: Role
    has_rows: bool
    rows_certain: bool
    feeds: bool
    is_glue: bool
    moves_rows: bool
    is_elementwise: bool
    in_graph: bool
    broken: bool  # something may be missing ahead of it
    starts_chain: bool


class _Outline(NamedTuple):
    """A Gap, with rows in place of kernels and their sizes."""

    trail: Trail[_Row]
    lead: Lead[_Row]
    marks: str
    counts: list[_Row]
    norm: _Row | None
    broken: bool


def find_gaps(sequence: launched.Sequence) -> tuple[Column, list[Gap]]:
    """The distinct gaps, and which of them comes before each GEMM. One more follows the last GEMM."""
    is_gemm = Kernel(Role.GEMM)
    codes, kernels = intern([is_gemm, *(is_gemm if each.path else each for each in sequence.kernels.values())])
    token_of_signature = np.zeros(len(sequence.signatures), np.int32)
    token_of_signature[list(sequence.kernels)] = codes[1:] * _FLAGS
    # A last row, like a GEMM on a chain of its own, closes the last gap.
    tokens = np.full(len(sequence.signature) + 1, _BROKEN | _STARTS_CHAIN, np.int32)
    flags = sequence.in_graph.view(np.uint8) | sequence.broken.view(np.uint8) << 1
    tokens[:-1] = token_of_signature[sequence.signature]
    tokens[:-1] |= flags | sequence.starts_chain.view(np.uint8) << 2
    tokens[sequence.continuations] = -1
    starts, ends = np.append(0, sequence.gemm_ends + 1), np.append(sequence.gemms, len(tokens) - 1)
    found, examples = distinct_runs(tokens, starts)

    kernels = [_unique(kernel) for kernel in kernels]
    look_of_kernel, looks = intern(map(_look, kernels))
    kernel_of_token = [kernel for kernel in kernels for _ in range(_FLAGS)]
    look_of_token = (look_of_kernel[:, None] * _FLAGS + np.arange(_FLAGS)).ravel().tolist()

    @cache
    def outline(own_looks: tuple[int, ...]) -> _Outline:
        rows = []
        for at, look in enumerate(own_looks):
            flags = (bool(look & flag) for flag in (_IN_GRAPH, _BROKEN, _STARTS_CHAIN))
            rows.append(_Row._make((at, *looks[look // _FLAGS], *flags)))
        return _read(rows)

    def gap_between(start: int, end: int) -> Gap:
        if end - start < 2 * MAX_READ:
            own = tokens[start : end + 1].tolist()
        else:
            own = tokens[start : start + MAX_READ].tolist() + tokens[end + 1 - MAX_READ : end + 1].tolist()
            own[MAX_READ] |= _BROKEN
        found = outline(tuple([look_of_token[token] for token in own]))
        return _filled(found, [kernel_of_token[token] for token in own])

    same, gaps = intern(map(gap_between, starts[examples].tolist(), ends[examples].tolist()))
    return same[found], gaps


def _unique(kernel: Kernel) -> Kernel:
    unique = object.__new__(_Unique)
    unique.__dict__.update(kernel.__dict__)
    return unique


def _look(kernel: Kernel) -> tuple[Role, bool, bool, bool, bool, bool, bool]:
    """The fields of a _Row that come from its kernel."""
    sizes = kernel.rows > 0, kernel.rows_certain
    return kernel.role, *sizes, bool(kernel.feeds), kernel.is_glue, kernel.moves_rows, bool(kernel.elementwise)


def _filled(outline: _Outline, kernels: list[Kernel]) -> Gap:
    trail, lead = outline.trail, outline.lead
    counts = [Count(kernels[row.at].rows, row.in_graph, row.role == Role.ACTIVATION) for row in outline.counts]
    return Gap(
        Trail(
            tuple([kernels[row.at] for row in trail.run]),
            kernels[trail.activation.at] if trail.activation else None,
            kernels[trail.counter.at] if trail.counter else None,
            trail.attends,
            kernels[trail.copy.at] if trail.copy else None,
            kernels[trail.sampler.at] if trail.sampler else None,
            trail.reaches_sampler,
        ),
        Lead(
            tuple([kernels[row.at] for row in lead.run]),
            kernels[lead.feeder.at] if lead.feeder else None,
            lead.quantisers,
            lead.glue,
            kernels[lead.activation.at] if lead.activation else None,
            kernels[lead.gather.at] if lead.gather else None,
            kernels[lead.counter.at] if lead.counter else None,
        ),
        outline.marks,
        frozenset(counts),
        kernels[outline.norm.at].rows if outline.norm else 0,
        outline.broken,
    )


def _read(rows: Sequence[_Row]) -> _Outline:
    """The last row is the GEMM after the gap."""
    after_gemm = list(itertools.takewhile(lambda row: not row.broken, rows[:-1]))
    last_break = max((at for at, row in enumerate(rows) if row.broken), default=0)
    before_gemm = list(reversed(rows[last_break:-1]))

    # Between two steps, the next layer begins with its input's norm.
    outside = [at for at, row in enumerate(rows) if row.starts_chain or row.role == Role.SAMPLE]
    begins = 0
    if outside:
        norms = (at for at in range(outside[-1], len(rows)) if rows[at].role in NORMS)
        begins = max(norms, default=len(rows) - 1)
    layer = rows[begins:]
    return _Outline(
        _trail(after_gemm),
        _lead(before_gemm),
        _marks(rows),
        [row for row in rows[outside[-1] if outside else 0 :] if _counts(row)],
        next((row for row in layer if row.role == Role.NORM and not row.rows_certain), None),
        any(row.broken for row in (layer[1:] if outside else layer)),
    )


def _counts(kernel: _Row) -> bool:
    return kernel.role in _COUNTING and kernel.has_rows and kernel.rows_certain


def _marks(rows: Sequence[_Row]) -> str:
    """`|` starts a chain, S lies between steps, A is attention and V linear attention; X moves rows between ranks."""
    starts = [at for at, row in enumerate(rows) if row.starts_chain]
    if starts:
        own = _marks([row._replace(starts_chain=False) for row in rows[starts[-1] :]])
        return _marks(rows[: starts[0]]).strip("|") + "|" + own.strip("|")
    roles = [row.role for row in rows]
    mixer = "V" if Role.RECURRENT in roles else "A" if Role.ATTENTION in roles else ""
    if Role.SAMPLE in roles:
        first, last = roles.index(Role.SAMPLE), len(roles) - roles[::-1].index(Role.SAMPLE)
        # Attention kernels also prepare their metadata between steps, ahead of the first norm.
        return _letters(rows[:first]) + ("SN" if any(role in NORMS for role in roles[last:]) else "S")
    gathers = len(roles) > 1 and roles[-2:] == [Role.GATHER, Role.GEMM] and any(role in NORMS for role in roles)
    return mixer or _letters(rows) + ("g" if gathers else "")


def _letters(rows: Sequence[_Row]) -> str:
    letters = "".join("X" if row.moves_rows else _LETTERS.get(row.role, "") for row in rows)
    return re.sub(r"(.)\1+", r"\1", letters)


def _until(kernels: Iterable[_Row], roles: Sequence[Role]) -> Iterator[_Row]:
    return itertools.takewhile(lambda kernel: kernel.role not in roles, kernels)


def _only_activation(kernels: Iterable[_Row]) -> _Row | None:
    found = [each for each in _until(kernels, (*NORMS, Role.ATTENTION, Role.SAMPLE)) if each.role == Role.ACTIVATION]
    return found[0] if len(found) == 1 else None


def _lead(kernels: list[_Row]) -> Lead[_Row]:
    """`kernels` go back from the GEMM, up to any break."""
    run = tuple(itertools.takewhile(lambda kernel: kernel.role in _LEADING, kernels[:MAX_LEADING]))
    earlier = kernels[len(run) : len(run) + 2]
    # After two quantisers in a row, either could belong to this GEMM, and another GEMM may be missing.
    feeder = earlier[0] if [kernel.feeds for kernel in earlier] in ([True], [True, False]) else None
    own = _until(kernels, (*NORMS, Role.ACTIVATION, Role.ATTENTION, Role.RECURRENT, Role.SAMPLE))
    counters = (each for each in _until(kernels, [Role.SAMPLE]) if _counts(each) or each.role == Role.PLAIN_NORM)
    preparing = itertools.takewhile(lambda kernel: kernel.is_glue or kernel.role == Role.QUANTISE, kernels)
    return Lead(
        run,
        feeder,
        tuple(back for back, kernel in enumerate(own, 1) if kernel.role == Role.QUANTISE),
        tuple(back for back, kernel in enumerate(preparing, 1) if kernel.is_glue),
        _only_activation(kernels),
        kernels[0] if kernels and kernels[0].role == Role.GATHER else None,
        next(counters, None),
    )


def _trail(kernels: list[_Row]) -> Trail[_Row]:
    run = tuple(itertools.takewhile(lambda kernel: kernel.role in _TRAILING, kernels[:MAX_TRAILING]))
    readers = [kernel for kernel in kernels[len(run) :] if kernel.role != Role.COMMUNICATION]
    first = next((kernel for kernel in readers if kernel.role in (Role.SAMPLE, Role.GATHER)), None)
    consumer = next((kernel for kernel in readers if kernel.role not in (Role.PLAIN_NORM, Role.FILL)), None)
    return Trail(
        run,
        _only_activation(kernels),
        consumer if consumer and _counts(consumer) else None,
        bool(consumer and consumer.role == Role.ATTENTION),
        readers[0] if readers and readers[0].role == Role.FILL and readers[0].is_elementwise else None,
        first if first and first.role == Role.SAMPLE else None,
        any(kernel.role == Role.SAMPLE for kernel in readers),
    )
