"""A site's launches all multiply one shape of weight, so what one shows of N and K holds for the rest."""

from auditor.model.bounds import ANY, Bounds, Box, Shape, cdiv
from auditor.model.step import Place
from auditor.shapes.inference import Inference, SiteKey
from auditor.shapes.sources.direct import as_launched, quantised_groups

_WRITE_HIDDEN_STATE = (Place.ATTENTION_OUT, Place.RECURRENT_OUT, Place.MLP_OUT)
_READ_HIDDEN_STATE = (Place.MLP_IN, Place.ROUTER)
_SECOND_HALVES = {Place.MLP_IN: Place.MLP_OUT, Place.EXPERTS_IN: Place.EXPERTS_OUT}
_READ_LAYER_INPUT = (Place.ATTENTION_IN, Place.RECURRENT_IN)


def narrow(inference: Inference) -> None:
    weights = inference.site_weights
    for key, members in inference.sites.items():
        if key.spot.place == Place.OTHER and not key.spot.takes_tokens:
            continue
        weight = Shape()
        for shape in {inference.shapes[index].of_weight() for index in members}:
            weight &= shape
        if weight:
            weights[key] = Shape(weight.boxes, ("site",))
        else:
            # Its layers differ, or some launch is not what it seems. Each keeps only what it shows by itself.
            inference.conflicts.update(index for index in members if not inference.shapes[index].exact)
    for model, depth in enumerate(inference.depths):
        _share_hidden_size({key: weight for key, weight in weights.items() if key.model == model}, depth, weights)
    for key in list(weights):
        if key.spot.place in _SECOND_HALVES and key.spot.is_sole:
            _share_mlp_width(inference, key)
    for key, weight in weights.items():
        for index in inference.sites[key]:
            inference.add(index, weight)
            _rows_from_quantiser(inference, index)


def _share_hidden_size(sites: dict[SiteKey, Shape], depth: int, weights: dict[SiteKey, Shape]) -> None:
    """The hidden size is N of the projections that write to the residual stream, and K of those that read it."""
    writers = [key for key in sites if key.spot.place in _WRITE_HIDDEN_STATE]
    readers = [key for key in sites if key.spot.place in _READ_HIDDEN_STATE and key.spot.is_sole]
    if depth > 1:  # a draft model's only layer may read two hidden states side by side
        readers += [key for key in sites if key.spot.place in _READ_LAYER_INPUT and key.spot.starts_layer]
    hidden: Bounds | None = ANY
    for bounds in (*(sites[key].hull.n for key in writers), *(sites[key].hull.k for key in readers)):
        hidden = hidden and hidden.meet(bounds)
    if hidden:
        weights |= {key: sites[key].narrowed(Shape.of("site", n=hidden)) for key in writers}
        weights |= {key: sites[key].narrowed(Shape.of("site", k=hidden)) for key in readers}


def _share_mlp_width(inference: Inference, first: SiteKey) -> None:
    """An MLP's first N is its second K, or twice that if it is gated."""
    weights = inference.site_weights
    second = SiteKey(first.model, first.spot._replace(place=_SECOND_HALVES[first.spot.place]))
    activations = [inference.contexts[index].trail.activation for index in inference.sites[first]]
    if second not in weights or not any(activations):
        return
    factors = (2,) if all(each.gated for each in activations if each) else (1, 2)
    if weights[first].hull.n.bounded:
        halves = (Bounds(cdiv(box.n.low, f), box.n.high // f) for box in weights[first].boxes for f in factors)
        weights[second] = weights[second].narrowed(Shape.any_of("site", (Box(k=k) for k in halves if k.low <= k.high)))
    if len(likely := {each.likely_shape for each in activations if each}) == 1:
        weights[second] = weights[second].narrowed(likely.pop())
    if weights[second].hull.k.bounded:
        doubles = (Bounds(box.k.low * f, box.k.high * f) for box in weights[second].boxes for f in factors)
        weights[first] = weights[first].narrowed(Shape.any_of("site", (Box(n=n) for n in doubles)))


def _rows_from_quantiser(inference: Inference, index: int) -> None:
    """With K known, a quantiser's M * K gives M."""
    context, (m, _, k) = inference.contexts[index], inference.shapes[index].hull
    if k.value and not m.value and (readings := quantised_groups(context)):
        heights = Shape.any_of("quantiser", (Box(m=Bounds.exactly(m)) for g in readings for m in g.heights(k.value)))
        inference.shapes[index] = inference.shapes[index].narrowed(as_launched(context, heights))
