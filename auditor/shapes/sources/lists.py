"""N and K from a list of every weight that ran: a GGUF file's, or the user's. A list may yet lack some."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence

from auditor.model.bounds import Bounds, Box, Shape
from auditor.model.gemm import Gemm
from auditor.model.weight import Weight
from auditor.shapes.inference import Inference
from auditor.shapes.sources import trial
from auditor.shapes.sources.experts import with_top_k

NARROW = 512  # a window of a tile or two, which a weight that the list lacks is unlikely to share with one it has
MIN_SCALED_ROWS = 128  # a block-scaled weight has at least one whole block
_Matches = dict[int, dict[Weight, list[Bounds]]]  # for each context, as `_Index.within` gives them


class _Index:
    """The weights that one kind of GEMM could multiply, by N."""

    def __init__(self, weights: Sequence[Weight], gemm: Gemm) -> None:
        least = MIN_SCALED_ROWS if gemm.w.scaling == "block" else 1
        usable = (w for w in weights if w.dtype in (None, gemm.dtype) and w.n >= least)
        self.weights = sorted(
            (w for w in usable if not w.place or bool(w.experts) == bool(gemm.grouped)), key=lambda w: w.n
        )
        self._widths = [weight.n for weight in self.weights]

    def within(self, shape: Shape) -> dict[Weight, list[Bounds]]:
        """The weights that a shape admits, each with the M that go with it."""
        found = defaultdict(list)
        for m, n, k in shape.boxes:
            for weight in self.weights[bisect_left(self._widths, n.low) : bisect_right(self._widths, n.high)]:
                if k.admits(weight.k) and weight.n % n.step == 0:
                    found[weight].append(m)
        return found


def narrow(inference: Inference) -> None:
    complete = [each for hypotheses in inference.models for each in hypotheses if each.complete]
    weights = [*inference.weights, *(weight for each in complete for weight in each.weights)]
    kinds = defaultdict(list)
    for index, gemm in enumerate(inference.gemms if weights else ()):
        _, n, k = inference.shapes[index].hull
        if n.bounded or k.bounded:
            kinds[gemm.w, gemm.grouped].append(index)
    matches: _Matches = {}
    for members in kinds.values():
        if (listed := _Index(weights, inference.gemms[members[0]])).weights:
            matches |= {index: listed.within(inference.shapes[index]) for index in members}
    _drop_refuted(inference, matches)
    contested = _contested(inference, matches)
    narrowed = sum(_narrow_kind(inference, members, matches, contested) for members in kinds.values())
    if weights and not narrowed and not all(shape.exact for shape in inference.shapes):
        source = complete[0].name if complete else "--weight"
        inference.notes.append(f"{source} adds nothing: no GEMM shows enough of a shape that it lists.")


def _drop_refuted(inference: Inference, matches: _Matches) -> None:
    for site in inference.sites.values():
        own = [index for index in site if index in matches]
        tried = trial.spread(inference, own)
        refuted = {w for w in {w for index in tried for w in matches[index]} if trial.objection(inference, tried, w)}
        for index in own if refuted else ():
            matches[index] = {weight: rows for weight, rows in matches[index].items() if weight not in refuted}


def _contested(inference: Inference, matches: _Matches) -> set[int]:
    """The GEMMs of sites that are left with the same single weight, of which one is likely missing from the list."""
    claims = defaultdict(list)
    for key, site in inference.sites.items():
        weights = {weight for index in site for weight in matches.get(index, ())}
        if key.spot.is_sole and not key.spot.beside_experts and len(weights) == 1:  # a shared expert is like the rest
            claims[key.model, weights.pop()].append(site)
    return {index for sites in claims.values() if len(sites) > 1 for site in sites for index in site}


def _narrow_kind(inference: Inference, members: list[int], matches: _Matches, contested: set[int]) -> int:
    """Narrow the GEMMs of one number type, and return how many were."""
    if members[0] not in matches:
        return 0
    shapes = inference.shapes
    unlisted = [index for index in members if not matches[index]]
    if 0 < len(unlisted) < len(members):
        launches = sum(inference.contexts[index].launches for index in unlisted)
        inference.notes.append(
            f"{launches:,} launches fit none of the listed weights, so the list was used only where the trace "
            "itself comes close to N and K."
        )
    count = 0
    for index in members:
        found, (_, n, k) = matches[index], shapes[index].hull
        is_close = max(n.high - n.low, k.high - k.low) < NARROW
        is_open = len(found) > 1 and not (n.bounded and k.bounded)  # any weight would fit, also one not listed
        if found and (is_close or not (unlisted or is_open or index in contested)):
            boxes = (Box(m, Bounds.exactly(w.n), Bounds.exactly(w.k)) for w, rows in found.items() for m in rows)
            sources = shapes[index].sources if shapes[index].exact else (*shapes[index].sources, "model")
            shapes[index] = Shape(frozenset(boxes), sources)
            if top_ks := {weight.top_k for weight in found if weight.top_k}:
                shapes[index] = shapes[index].narrowed(with_top_k(inference.contexts[index], top_ks))
            count += 1
    return count
