"""N and K from a model's config, which is a hypothesis about the sites: the trace has to bear it out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from auditor.model.bounds import Bounds, Shape
from auditor.model.peaks import peak
from auditor.model.step import Place
from auditor.model.weight import Hypothesis, Weight
from auditor.shapes.inference import Inference, Routing, SiteKey
from auditor.shapes.sources import trial
from auditor.shapes.sources.experts import with_top_k

VOCABULARY_PADDING = 256  # the most that an engine adds to a rank's share of the head
LARGE_ACTIVATION = 1 << 17  # elements from which Inductor's default tuning uses its largest blocks
MIN_SHARE_OF_PEAK = 0.15  # that the best site reaches in any real run; below it, the config is for a smaller model
_SPLIT_ALONG_K = (Place.ATTENTION_OUT, Place.RECURRENT_OUT, Place.MLP_OUT, Place.EXPERTS_OUT)
_OPTIONAL = (Place.HEAD, Place.ROUTER)  # a config need not list these


@dataclass
class _Fit:
    hypothesis: Hypothesis
    weights: dict[SiteKey, list[Weight]] = field(default_factory=dict)
    objection: str = ""
    is_shown: bool = False  # some width is shown closely enough to tell it from half and from double


def narrow(inference: Inference) -> None:
    sources = [[each for each in model if not each.complete] for model in inference.models]
    sources = [hypotheses for hypotheses in sources if hypotheses]
    used, objections = set(), dict.fromkeys(range(len(sources)), "")
    for model in range(len(inference.depths)) if sources else ():
        sites = {
            key: trial.spread(inference, inference.sites[key]) for key in inference.site_weights if key.model == model
        }
        fits = [[_test(inference, sites, hypothesis) for hypothesis in hypotheses] for hypotheses in sources]
        chosen = _choose(inference, [fit for own in fits for fit in own], sites, inference.depths[model])
        _apply(inference, model, chosen)
        for source, own in enumerate(fits):
            if any(fit in chosen for fit in own):
                used.add(source)
                inference.notes += _split_note([fit.hypothesis for fit in own if fit in chosen], len(own))
            objections[source] = objections[source] or own[0].objection
    for source, hypotheses in enumerate(sources):
        if source not in used:
            inference.notes.append(_refusal(hypotheses, objections[source], bool(inference.site_weights)))


def _split_note(chosen: list[Hypothesis], tried: int) -> list[str]:
    splits = [f"--tp {each.tp}" + (f" --ep {each.ep}" if each.ep > 1 else "") for each in chosen]
    if len(chosen) > 1:
        return [f"{chosen[0].name} fits with {' or '.join(splits)}; give --tp and --ep to make its shapes exact."]
    return [f"{chosen[0].name} fits the trace with {splits[0]}."] if tried > 1 and chosen[0].tp > 1 else []


def _refusal(hypotheses: list[Hypothesis], objection: str, has_sites: bool) -> str:
    name = hypotheses[0].name
    if not has_sites:
        return f"{name} adds nothing: the trace shows no whole transformer layers to match it to."
    if not objection:
        return f"{name} adds nothing: the trace shows too little to confirm that this model ran."
    other_splits = "; no other --tp fits either" if len({each.tp for each in hypotheses}) > 1 else ""
    return f"{name} was set aside: with --tp {hypotheses[0].tp}, {objection}{other_splits}."


def _test(inference: Inference, sites: dict[SiteKey, list[int]], hypothesis: Hypothesis) -> _Fit:
    fit = _Fit(hypothesis)
    for key, members in sorted(sites.items(), key=lambda site: not site[0].spot.is_sole):
        spot, shown = key.spot, inference.site_weights[key]
        places = (Place.ROUTER, Place.OTHER) if spot.place == Place.OTHER else (spot.place,)
        is_grouped = bool(inference.gemms[members[0]].grouped)
        candidates = [w for w in hypothesis.weights if w.place in places and bool(w.experts) == is_grouped]
        objections = {w: _objection(inference, key, members, w, hypothesis) for w in candidates}
        fitting = [weight for weight, objection in objections.items() if not objection]
        if not spot.is_sole:
            # Several GEMMs share this place, and the config may list none of them, so each must show its own N.
            in_order = len(candidates) == spot.sharing and spot.takes_tokens and spot.place != Place.OTHER
            if in_order and candidates[spot.ordinal] in fitting:
                fit.weights[key] = [candidates[spot.ordinal]]
            elif fitting and _is_close(shown.hull.n):
                fit.weights[key] = fitting
        elif fitting and spot.place == Place.HEAD:
            if _confirms_head(inference, key, members, hypothesis):
                fit.weights[key] = fitting
        elif fitting:
            fit.weights[key] = fitting
            fit.is_shown |= spot.place not in _OPTIONAL and _shows_width(inference, key, members, fitting)
        elif candidates:
            weight = candidates[0]
            fit.objection = f"{spot.place} would be {weight.n}x{weight.k}, but {objections[weight]}"
            return fit
        elif spot.place not in _OPTIONAL:
            fit.objection = f"it has no weight for the trace's {spot.place} GEMMs"
            return fit
    return fit


def _confirms_head(inference: Inference, key: SiteKey, members: list[int], hypothesis: Hypothesis) -> bool:
    """Models that share a layer differ in vocabulary, so the grid, the sampler or the depth has to bear it out."""
    if _is_close(inference.site_weights[key].hull.n):
        return True
    if hypothesis.tp > 1 and not inference.communicates:  # a head that is split needs a collective to join its logits
        return False
    return hypothesis.layers == inference.depths[key.model] or any(_logit_widths(inference, at) for at in members)


def _is_close(bounds: Bounds) -> bool:
    return bounds.high < 2 * bounds.low


def _split_width(key: SiteKey, shown: Shape) -> Bounds:
    """The size that tensor parallelism divides."""
    return shown.hull.k if key.spot.place in _SPLIT_ALONG_K else shown.hull.n


def _usual_widths(inference: Inference, key: SiteKey, members: list[int]) -> Iterator[list[Bounds]]:
    """An MLP's width by its activation's grid, if Inductor tuned that kernel as it does by default."""
    for index in members if key.spot.place == Place.MLP_OUT else ():
        activation, m = inference.contexts[index].lead.activation, inference.shapes[index].hull.m.value
        kernel = activation.elementwise if activation else None
        if m and kernel and kernel.workgroups * kernel.usual_block_elements >= LARGE_ACTIVATION:
            yield kernel.widths(m, kernel.usual_block_elements)


def _shows_width(inference: Inference, key: SiteKey, members: list[int], fitting: list[Weight]) -> bool:
    return _is_close(_split_width(key, inference.site_weights[key])) or any(_usual_widths(inference, key, members))


def _objection(inference: Inference, key: SiteKey, members: list[int], weight: Weight, hypothesis: Hypothesis) -> str:
    shown = inference.site_weights[key]
    if not weight.padded and not shown & trial.as_shape([weight]):
        return "its kernels' grids show another size"
    if not _is_close(_split_width(key, shown)):
        for widths in _usual_widths(inference, key, members):
            if not any(width.admits(weight.k) for width in widths):
                return "its activation's grid shows another width"
    if weight.experts and (routing := inference.routing.get(key.model)):
        # An engine may run the shared expert as one more routed expert.
        if routing.top_k and weight.top_k and routing.top_k - weight.top_k not in (0, 1):
            return f"each token goes to {routing.top_k} experts, not {weight.top_k}"
        if routing.experts and routing.experts - weight.experts not in (0, 1):
            return f"there are {routing.experts} experts, not {weight.experts}"
    if key.spot.place == Place.HEAD and inference.depths[key.model] != 1:  # a draft's logits may be scattered wider
        vocabulary = Bounds(max(weight.n - VOCABULARY_PADDING, 0) * hypothesis.tp + 1, weight.n * hypothesis.tp)
        shown_widths = filter(None, (_logit_widths(inference, index) for index in members))
        if not all(any(width.meet(vocabulary) for width in widths) for widths in shown_widths):
            return "the sampler reads another vocabulary"
    return trial.objection(inference, members, weight, hypothesis.ep)


def _logit_widths(inference: Inference, index: int) -> list[Bounds]:
    """The vocabularies that fit the kernels after a head; none if they show nothing."""
    trail, m = inference.contexts[index].trail, inference.shapes[index].hull.m.value
    if trail.sampler and trail.sampler.vocabulary:
        return [trail.sampler.vocabulary]
    # Most samplers first copy the logits to FP32. A copy of a few workgroups is of something else.
    copy = trail.copy.elementwise if trail.copy else None
    if m and copy and copy.workgroups > m and not inference.contexts[index].in_graph:
        return copy.widths(m)
    return []


def _choose(inference: Inference, fits: list[_Fit], sites: dict[SiteKey, list[int]], depth: int) -> list[_Fit]:
    """Those that the trace confirms. Where it shows no width, the number of layers and the rates have to do."""
    places = {key.spot.place for key in sites}
    if not places & {Place.ATTENTION_OUT, Place.RECURRENT_OUT}:  # under one whole layer, which leaves K untested
        return []
    standing = [fit for fit in fits if not fit.objection and fit.weights]
    split_alike = [fit for fit in standing if (fit.hypothesis.tp > 1) == inference.communicates]
    if shown := [fit for fit in standing if fit.is_shown]:
        return [fit for fit in shown if fit in split_alike] or shown
    return [fit for fit in split_alike if fit.hypothesis.layers == depth and _is_plausible(inference, fit, sites)]


def _is_plausible(inference: Inference, fit: _Fit, sites: dict[SiteKey, list[int]]) -> bool:
    limits = peak(inference.gpu)
    for key, weights in fit.weights.items() if limits else ():
        for index in sites[key]:
            context, gemm = inference.contexts[index], trial.supposed(inference, index, weights[0])
            if limits and gemm.shape and (sizes := gemm.shape.exact) and not gemm.grouped:
                memory_ns = (gemm.moved_bytes(*sizes) or 0) / limits.gb_per_s
                least_ns = max(trial.least_ns(context, gemm, limits), memory_ns)
                if least_ns * context.launches >= MIN_SHARE_OF_PEAK * context.time_ns:
                    return True
    return False


def _apply(inference: Inference, model: int, fits: list[_Fit]) -> None:
    """Where several hypotheses stand, a shape is any that one of them gives."""
    for key in set.intersection(*(set(fit.weights) for fit in fits)) if fits else ():
        weights = [weight for fit in fits for weight in fit.weights[key]]
        top_ks = _top_ks(inference, model, fits, weights) if weights[0].experts else set()
        for index in inference.sites[key]:
            inference.shapes[index] = inference.shapes[index].narrowed(trial.as_shape(weights))
            if top_ks:
                inference.add(index, with_top_k(inference.contexts[index], top_ks))
        if top_ks:
            shown = inference.routing.get(model, Routing())
            fused = max(top_ks) - (weights[0].top_k or 0)
            counts = {(weight.experts or 0) + fused for weight in weights}
            known = len(top_ks) == 1
            experts = shown.experts or (counts.pop() if known and len(counts) == 1 else None)
            inference.routing[model] = Routing(
                max(top_ks) if known else None, experts, min(f.hypothesis.ep for f in fits)
            )


def _top_ks(inference: Inference, model: int, fits: list[_Fit], weights: list[Weight]) -> set[int]:
    if (routing := inference.routing.get(model)) and routing.top_k:
        return {routing.top_k}
    listed = {weight.top_k for weight in weights if weight.top_k}
    # A shared expert that has no GEMMs of its own runs as one more routed expert, or on a stream that was not matched.
    has_shared = any(
        w.place == Place.MLP_IN and w.n == expert.n
        for fit in fits
        for w in fit.hypothesis.weights
        for expert in fit.hypothesis.weights
        if expert.place == Place.EXPERTS_IN
    )
    runs_apart = any(key.model == model and key.spot.beside_experts for key in inference.sites)
    return listed | {top_k + 1 for top_k in listed} if has_shared and not runs_apart else listed
