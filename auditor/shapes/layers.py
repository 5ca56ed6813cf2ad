"""Finds the layers and steps of a rank from the pattern that its kernels repeat."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from auditor.columns import Column, distinct_runs, intern, spans
from auditor.model.kernel import Kernel
from auditor.model.numbers import FP32, TF32
from auditor.model.step import Place
from auditor.shapes.gaps import Gap
from auditor.shapes.grammar import ATTENTION, MIN_REPEATS, NOTHING, RECURRENT, Reading, Segment, Spot, read_segments
from auditor.shapes.sequence import Sequence

MAX_SEGMENT_GEMMS = 64  # a layer has 4 to 20
# Past this share of segments that are no layer, the trace is of something else or has lost many kernels, and the
# rest may look like layers by chance.
MAX_UNSOUND_SHARE = 0.2
RARE_SHARE = 0.02  # of segments; under that of the dense layers ahead of a model's expert layers
_LETTERS = "GFEW"


@dataclass
class Layers:
    """The columns have one row a GEMM."""

    spots: list[Spot]
    spot: Column  # indexes `spots`, or is -1
    is_damaged: bool = False  # kernels were lost, or may have been

    def at(self, *places: Place) -> Column:
        return np.array([*(each.place in places for each in self.spots), False])[self.spot]

    def starts(self) -> Column:
        """The first GEMM of each layer. A head, and a GEMM with no place, each count as one."""
        apart = self.at(Place.HEAD) | (self.spot < 0)
        starts = np.array([*(each.starts_layer for each in self.spots), True])[self.spot] | apart
        starts[1:] |= apart[:-1]
        starts[:1] = True
        return np.flatnonzero(starts)


def find_layers(sequence: Sequence, gap: Column, gaps: list[Gap]) -> Layers:
    """`gap` indexes the gap before each GEMM, and then the one after the last."""
    mark_of_gap, marks = intern(each.marks for each in gaps)
    mark = mark_of_gap[gap]
    letter_of_signature = np.zeros(len(sequence.signatures), np.int32)
    letter_of_signature[list(sequence.kernels)] = [_letter(kernel) for kernel in sequence.kernels.values()]
    letter = letter_of_signature[sequence.signature[sequence.gemms]]
    if np.count_nonzero(letter == _LETTERS.index("F")) > len(letter) / 2:
        letter[letter == _LETTERS.index("F")] = _LETTERS.index("G")
    cuts = np.array([any(cut in each for cut in (ATTENTION, RECURRENT, NOTHING)) for each in marks])[mark]
    starts = np.flatnonzero(cuts[:-1])
    lengths = spans(starts, len(letter))
    # The mark that closes a segment is part of it too.
    tokens = (mark[:-1] * len(marks) + mark[1:]) * len(_LETTERS) + letter
    kind, examples = distinct_runs(_compact(tokens), starts)

    def spelled(example: int) -> Segment:
        first, last = starts[example], starts[example] + lengths[example]
        if lengths[example] > MAX_SEGMENT_GEMMS:
            return Segment(NOTHING, "", NOTHING)
        opening, closing = marks[mark[first]].rpartition(NOTHING)[2], marks[mark[last]].partition(NOTHING)[0]
        body = _LETTERS[letter[first]] + "".join(
            marks[mark[at]] + _LETTERS[letter[at]] for at in range(first + 1, last)
        )
        if opening not in (ATTENTION, RECURRENT):
            opening, body = NOTHING, opening + body
        if closing not in (ATTENTION, RECURRENT):
            body, closing = body + closing, NOTHING
        return Segment(opening, body, closing)

    segments = [spelled(example) for example in examples]
    counts: Counter[Segment] = Counter()
    for segment, count in zip(segments, np.bincount(kind).tolist(), strict=True):
        counts[segment] += count
    readings = read_segments(counts, sequence.is_lossy)
    sound, unsound = (sum(counts[each] for each in counts if readings[each].is_sound is side) for side in (True, False))
    repeats_something_else = not sound and any(NOTHING not in (each.opening, each.closing) for each in counts)
    if repeats_something_else or unsound > max(MAX_UNSOUND_SHARE * (sound + unsound), 1):
        return Layers([], np.full(len(letter), -1, np.int32))
    odd, has_losses = _odd_segments(readings, counts), sequence.is_lossy or unsound > 0
    if has_losses:
        readings |= dict.fromkeys(odd, Reading([], False))
    spots, spot = _spread([readings[segment] for segment in segments], kind, starts, lengths)
    return Layers(spots, spot, has_losses or bool(odd))


def _odd_segments(readings: dict[Segment, Reading], counts: Counter[Segment]) -> list[Segment]:
    """Lost kernels can leave what looks like a layer, but then like none of the others."""
    repeats: Counter[tuple[Spot, ...]] = Counter()
    for segment, count in counts.items():
        repeats.update(dict.fromkeys(_halves(readings[segment]), count))
    enough = min(MIN_REPEATS, RARE_SHARE * counts.total())
    return [each for each in counts if any(half and repeats[half] < enough for half in _halves(readings[each]))]


def _halves(reading: Reading) -> tuple[tuple[Spot, ...], tuple[Spot, ...]]:
    """The end of one layer, and the start of the next."""
    spots = tuple(spot for spot in reading.spots if spot and spot.place != Place.HEAD)
    start = next((at for at, spot in enumerate(spots) if spot.starts_layer), len(spots))
    return spots[:start], spots[start:]


def _letter(kernel: Kernel) -> int:
    if kernel.whole_mlp:
        return _LETTERS.index("W")
    if kernel.gemm and kernel.gemm.grouped:
        return _LETTERS.index("E")
    return _LETTERS.index("F" if kernel.gemm and kernel.gemm.w.type in (FP32, TF32) else "G")


def _compact(tokens: Column) -> Column:
    """Renumbered from 0, if the codes are so sparse that a table of them all would be large."""
    return tokens if tokens.max(initial=0) < 1 << 16 else np.unique(tokens, return_inverse=True)[1]


def _spread(readings: list[Reading], kind: Column, starts: Column, lengths: Column) -> tuple[list[Spot], Column]:
    """Each GEMM's spot, from the reading of its kind of segment."""
    numbered: dict[Spot, int] = {}
    table = np.full((len(readings), MAX_SEGMENT_GEMMS + 1), -1, np.int32)
    for row, reading in zip(table, readings, strict=True):
        row[: len(reading.spots)] = [numbered.setdefault(each, len(numbered)) if each else -1 for each in reading.spots]
    position = np.arange(lengths.sum(), dtype=np.int32) - np.repeat(starts.astype(np.int32), lengths)
    return list(numbered), table[np.repeat(kind, lengths), position.clip(max=MAX_SEGMENT_GEMMS)]
