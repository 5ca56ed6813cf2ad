"""Reads the GEMMs between one attention and the next as the end of a layer and the start of another.

A *segment* is written in letters. G is a dense GEMM, F one in FP32 in a model of a narrower type, E a GEMM of experts,
and W one kernel for an expert's whole MLP. Between them, N is a norm, a an activation, R a router, X a collective that
moves rows, and g a gather of the rows to sample; S lies between two steps.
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
_FP32_HEAD = re.compile(r"(?<=[Ng])F[^GF]*S")
_LAST_INPUTS = re.compile(r"(?<=N)G{1,8}(?=N*$)")
MAX_GATES = 5  # a router, a shared expert whose activation has no name, and its gate
MIN_REPEATS = 8  # of a segment that fits no known layer, for it to be part of the model and no accident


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
    arrangement: str = ""  # the letters around it, where a model may fill one place in several ways
    name: str = ""  # of a site in Place.OTHER

    @property
    def is_sole(self) -> bool:
        """Whether the place alone says which weight this is."""
        return self.sharing == 1 and self.place != Place.OTHER


class Reading(NamedTuple):
    spots: list[Spot | None]  # one for each GEMM
    is_sound: bool | None  # None for a segment that is cut off, or lies within one attention


_ASIDE = Spot(Place.OTHER, takes_tokens=False, name="other")


def read_segments(counts: Mapping[Segment, int], is_lossy: bool) -> dict[Segment, Reading]:
    plain = {segment: _without_asides(segment) for segment in counts}
    repeats: Counter[Segment] = Counter()
    for segment, count in counts.items():
        repeats[plain[segment][0]] += count
    has_sampler = any("S" in segment.body for segment in counts)
    # An engine's trace that lost nothing repeats only what its model does.
    trusted = {segment for segment, count in repeats.items() if count >= MIN_REPEATS and has_sampler and not is_lossy}
    tails: Counter[str] = Counter()
    for segment, count in repeats.items():
        if "S" not in segment.body and segment.closing != NOTHING and (tail := _inputs(segment, segment in trusted)):
            tails[tail] += count
    readings = {}
    for segment, (rest, asides) in plain.items():
        spots, is_sound = _read(rest, tails, has_sampler)
        if is_sound is False and rest in trusted:
            spots, is_sound = _read_in_part(rest, spots)
        for at in asides:
            spots.insert(at, _ASIDE)
        readings[segment] = Reading(spots, is_sound)
    return readings


def _without_asides(segment: Segment) -> tuple[Segment, list[int]]:
    """A router or a head may be in FP32. Any other such GEMM is no projection, like that of rotary frequencies."""
    plain = segment._replace(body=segment.body.replace("F", "G"))
    front = _front(plain._replace(body=plain.body.partition("S")[0]))
    gemms = list(re.finditer("[GFEW]", segment.body))
    asides = [
        at
        for at, gemm in enumerate(gemms)
        if gemm[0] == "F" and at >= (len(front[0]) if front else 0) and not _FP32_HEAD.match(segment.body, gemm.start())
    ]
    dropped = {gemms[at].start() for at in asides}
    return plain._replace(body="".join(letter for at, letter in enumerate(plain.body) if at not in dropped)), asides


def _inputs(segment: Segment, is_trusted: bool) -> str:
    """The letters of the next layer's input projections."""
    front = _front(segment)
    if front and _TAIL.fullmatch(front[1]):
        return front[1].strip("N")
    found = _LAST_INPUTS.search(segment.body) if is_trusted else None
    return found[0] if found else ""


def _read_in_part(segment: Segment, spots: list[Spot | None]) -> Reading:
    """The projections on either side of attention keep their places. The GEMMs that fit none become sites too."""
    opening, body, closing = segment
    before, between_steps, _ = body.partition("S")
    front = _front(Segment(opening, before, closing))
    if not front and not _FRONT_WITHOUT_MLP.match(body):
        return Reading(spots, False)
    spots = list(spots)
    known = front[0] if front else [_output(opening)]
    spots[: len(known)] = known
    if between_steps and re.search("Ng?G[^GEW]*$", before) and _gemms(before) > len(known):
        spots[_gemms(before) - 1] = Spot(Place.HEAD)
    if not between_steps and (inputs := _inputs(segment, is_trusted=True)):
        spots[-_gemms(inputs) :] = _tail(inputs, closing)
    if not any(spot and spot.starts_layer for spot in spots):
        first_of_step = _gemms(before)
        start = first_of_step if between_steps and first_of_step < len(spots) else -1
        spots[start] = _ASIDE._replace(starts_layer=True)
    unnamed = [at for at, spot in enumerate(spots) if not spot]
    for ordinal, at in enumerate(unnamed):
        spots[at] = _ASIDE._replace(ordinal=ordinal, sharing=len(unnamed), arrangement=body)
    return Reading(spots, True)


def _gemms(letters: str) -> int:
    return sum(map(letters.count, "GEW"))


def _output(opening: str) -> Spot:
    return Spot(Place.RECURRENT_OUT if opening == RECURRENT else Place.ATTENTION_OUT)


def _unplaced(letters: str) -> list[Spot | None]:
    return [None] * _gemms(letters)


def _read(segment: Segment, tails: Counter[str], has_sampler: bool) -> Reading:
    opening, body, closing = segment
    if opening != NOTHING and closing != NOTHING and _INNER.fullmatch(body):
        return Reading(list(_several(Place.OTHER, len(body), takes_tokens=False, name="attention-inner")), None)
    if "S" not in body and closing != NOTHING:  # only a head reads gathered rows, whatever samples from it
        body = body.replace("NgG", "NgGS", 1)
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
        # GEMMs between two samplers are the heads of steps whose graphs are hidden.
        is_whole = between_steps and opening != NOTHING and closing != NOTHING and not _gemms(middle)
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
        return [Spot(Place.OTHER, takes_tokens=False, name="input"), *_tail(tail, closing)]
    return [*_unplaced(ahead), *_tail(tail, closing)]


def _tail(letters: str, closing: str) -> list[Spot]:
    """A GEMM that reads a norm's output has its rows. A later one may read the KV cache or an encoder's output."""
    place = Place.RECURRENT_IN if closing == RECURRENT else Place.ATTENTION_IN
    reads_norm = [gemm == 0 for block in letters.split("N") for gemm in range(len(block))]
    return [
        Spot(place, at, len(reads_norm), first or closing == RECURRENT, starts_layer=at == 0, arrangement=letters)
        for at, first in enumerate(reads_norm)
    ]


def _several(place: Place, count: int, takes_tokens: bool = True, name: str = "") -> list[Spot]:
    return [Spot(place, ordinal, count, takes_tokens, name=name) for ordinal in range(count)]


def _front(segment: Segment) -> tuple[list[Spot | None], str] | None:
    """From an attention's output projection to the end of its layer, and the letters after that."""
    opening, body, closing = segment
    if opening == NOTHING:
        return None
    letters = re.sub("[Xg]", "", body)
    out = _output(opening)
    found = _FRONT.match(letters)
    if found and (ffn := _feed_forward(found["ffn"] or found["beside"])):
        if "X" in body.rstrip("XNG"):  # a rank's MLP may then hold the tokens of other ranks too
            ffn = [spot._replace(takes_tokens=False) for spot in ffn]
        absorbed = _several(Place.OTHER, _gemms(found["out"]) - 1, takes_tokens=False, name="attention-absorbed")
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
        spots[experts[0]] = Spot(Place.EXPERTS_IN) if letters[experts[0]] == "W" else Spot(Place.OTHER, name="experts")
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
    if len(others) > MAX_GATES:
        return None
    is_router = len(others) == 1 and others[0] < min(experts, default=len(letters))
    gates = [Spot(Place.ROUTER)] if is_router else _several(Place.OTHER, len(others), name="gate")
    spots |= dict(zip(others, gates, strict=True))
    return [spots[at] for at in sorted(spots)] or None
