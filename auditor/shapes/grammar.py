"""Reads the GEMMs between one attention and the next as the end of a layer and the start of another.

A *segment* is written in letters. G is a dense GEMM, E a GEMM of experts, and W one kernel for an expert's whole MLP.
Between them, N is a norm, a an activation, R a router, X a collective that moves rows, and g a gather of
the rows to sample; S lies between two steps.
So a Llama's segment is `GNGaGNG`: the output projection, the MLP, and the next layer's input projection.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from auditor.model.step import Place

ATTENTION, RECURRENT, NOTHING = "A", "V", "|"
# The output projection, perhaps behind batched products; then an MLP or experts, after a norm or beside attention.
_FRONT = re.compile(r"[aN]*(?P<out>(?:Ga?){0,2}?G)(?:N+(?P<ffn>[^N]+)|(?P<beside>GaG))N+")
_FRONT_WITHOUT_MLP = re.compile(r"[aN]*GN+")
_MLP = re.compile(r"GaG|GG|GGaG|GaGG")  # gate and up fused or apart; some kernels fuse the activation too
_TAIL = re.compile(r"N*(GN*){1,8}")
_INNER = re.compile(r"G{1,4}")


class Segment(NamedTuple):
    opening: str  # ATTENTION, RECURRENT or NOTHING
    body: str
    closing: str


class Spot(NamedTuple):
    """A GEMM's place in a layer."""

    place: Place
    ordinal: int = 0
    sharing: int = 1  # GEMMs in this place
    takes_tokens: bool = True  # its rows are the layer's tokens, whatever the model
    beside_experts: bool = False
    starts_layer: bool = False
    variety: str = ""  # tells apart different arrangements of one place

    @property
    def is_sole(self) -> bool:
        """Whether the place alone says which weight this is."""
        return self.sharing == 1 and self.place != Place.OTHER


class Reading(NamedTuple):
    spots: list[Spot | None]  # one for each GEMM
    is_sound: bool | None  # None for a segment that is cut off, or lies within one attention


def read_segments(counts: Mapping[Segment, int]) -> dict[Segment, Reading]:
    tails: Counter[str] = Counter()
    for segment, count in counts.items():
        front = _front(segment) if "S" not in segment.body and segment.closing != NOTHING else None
        if front and _TAIL.fullmatch(front[1]):
            tails[front[1].strip("N")] += count
    has_sampler = any("S" in segment.body for segment in counts)
    return {segment: _read(segment, tails, has_sampler) for segment in counts}


def _gemms(letters: str) -> int:
    return sum(map(letters.count, "GEW"))


def _unplaced(letters: str) -> list[Spot | None]:
    return [None] * _gemms(letters)


def _read(segment: Segment, tails: Counter[str], has_sampler: bool) -> Reading:
    opening, body, closing = segment
    if opening != NOTHING and closing != NOTHING and _INNER.fullmatch(body):
        return Reading(list(_several(Place.OTHER, len(body), takes_tokens=False, variety="inner")), None)
    before, between_steps, after = body.partition("S")
    if between_steps and before.endswith("aG"):  # a pipeline stage ends with no norm and no head
        before += "N"
    front = _front(Segment(opening, before, closing))
    if between_steps or opening == NOTHING or closing == NOTHING:
        ending = _ending(front, has_head=bool(between_steps) or "NgG" in before) if front else None
        if not between_steps and opening == NOTHING:
            return Reading(_beginning(body, closing, tails, is_cut=True), None)
        middle, _, last = after.rpartition("S")
        beginning = _beginning(last, closing, tails, is_cut=False)
        is_whole = between_steps and opening != NOTHING and closing != NOTHING
        spots = [*(ending or _unplaced(before)), *_unplaced(middle), *beginning]
        return Reading(spots, None not in spots if is_whole else None)
    if not front or not _TAIL.fullmatch(front[1]):
        return Reading(_unplaced(body), False)
    spots, tail = front[0], front[1].strip("N")
    # Where the sampler runs on the host, the head shows as one more GEMM ahead of the usual ones.
    if not has_sampler and tail.startswith("GN") and tails[tail[1:].strip("N")] >= tails[tail]:
        return Reading([*spots, Spot(Place.HEAD), *_tail(tail[1:].strip("N"), closing)], True)
    return Reading([*spots, *_tail(tail, closing)], True)


def _ending(front: tuple[list[Spot | None], str], has_head: bool) -> list[Spot | None]:
    """A step's last layer, and its head."""
    spots, rest = front
    return [*spots, Spot(Place.HEAD)] if has_head and rest.strip("N") == "G" else [*spots, *_unplaced(rest)]


def _beginning(letters: str, closing: str, tails: Counter[str], is_cut: bool) -> list[Spot | None]:
    """The input projections of a step's first layer, or of the first that a cut trace shows."""
    letters, after_norm = re.sub("[Xg]", "", letters).rstrip("N"), letters.startswith("N")
    known = sorted(tails or ["G"], key=len, reverse=True)
    tail = next((each for each in known if letters.endswith("N" + each) or letters == each), None)
    # The end of a long tail can look like a shorter one.
    if is_cut and tail and (tail != known[0] or not (after_norm or letters.endswith("N" + tail))):
        tail = None
    if closing == NOTHING or tail is None:
        return _unplaced(letters)
    ahead = letters[: -len(tail)]
    if not is_cut and ahead.strip("N") == "G":  # a draft model first projects the target's hidden state
        return [Spot(Place.OTHER, takes_tokens=False, variety="ahead"), *_tail(tail, closing)]
    return [*_unplaced(ahead), *_tail(tail, closing)]


def _tail(letters: str, closing: str) -> list[Spot]:
    """A GEMM that reads a norm's output has its rows. A later one may read the KV cache or an encoder's output."""
    place = Place.RECURRENT_IN if closing == RECURRENT else Place.ATTENTION_IN
    reads_norm = [gemm == 0 for block in letters.split("N") for gemm in range(len(block))]
    return [
        Spot(place, at, len(reads_norm), first or closing == RECURRENT, starts_layer=at == 0, variety=letters)
        for at, first in enumerate(reads_norm)
    ]


def _several(place: Place, count: int, takes_tokens: bool = True, variety: str = "") -> list[Spot]:
    return [Spot(place, ordinal, count, takes_tokens, variety=variety) for ordinal in range(count)]


def _front(segment: Segment) -> tuple[list[Spot | None], str] | None:
    """From an attention's output projection to the end of its layer, and the letters after that."""
    opening, body, closing = segment
    if opening == NOTHING:
        return None
    letters = re.sub("[Xg]", "", body)
    out = Spot(Place.RECURRENT_OUT if opening == RECURRENT else Place.ATTENTION_OUT)
    found = _FRONT.match(letters)
    if found and (ffn := _feed_forward(found["ffn"] or found["beside"])):
        if "X" in body.rstrip("XNG"):  # a rank's MLP may then hold the tokens of other ranks too
            ffn = [spot._replace(takes_tokens=False) for spot in ffn]
        absorbed = _several(Place.OTHER, _gemms(found["out"]) - 1, takes_tokens=False, variety="absorbed")
        return [*absorbed, out, *ffn], letters[found.end() :]
    # In a hybrid model, a layer may be a mixer alone.
    found = _FRONT_WITHOUT_MLP.match(letters) if RECURRENT in (opening, closing) else None
    return ([out], letters[found.end() :]) if found else None


def _mlp(letters: str) -> list[Spot]:
    inputs = letters.count("G") - 1
    return [*_several(Place.MLP_IN, inputs, takes_tokens=inputs == 1), Spot(Place.MLP_OUT)]


def _feed_forward(letters: str) -> list[Spot] | None:
    if _MLP.fullmatch(letters):
        return _mlp(letters)
    experts = [at for at, letter in enumerate(letters) if letter in "EW"]
    if len(experts) > 3 or not (experts or letters.endswith("R")):
        return None
    spots: dict[int, Spot] = {}
    if len(experts) == 1:
        spots[experts[0]] = Spot(Place.EXPERTS_IN if letters[experts[0]] == "W" else Place.OTHER)
    elif experts:
        spots |= dict(
            zip(experts, [*_several(Place.EXPERTS_IN, len(experts) - 1), Spot(Place.EXPERTS_OUT)], strict=True)
        )
    if shared := re.search("GaG", letters):
        spots |= {
            at: spot._replace(beside_experts=True)
            for at, spot in zip((shared.start(), shared.end() - 1), _mlp("GaG"), strict=True)
        }
    # The router is the only other GEMM, unless the shared expert has a gate of its own.
    others = [at for at, letter in enumerate(letters) if letter == "G" and at not in spots]
    if len(others) > 3:
        return None
    is_router = len(others) == 1 and others[0] < min(experts, default=len(letters))
    spots |= dict(zip(others, _several(Place.ROUTER if is_router else Place.OTHER, len(others)), strict=True))
    return [spots[at] for at in sorted(spots)] or None
