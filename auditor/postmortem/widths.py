"""Tells two models apart by their hidden size, which some site shows even where most weights are unknown."""

from collections import Counter

from auditor.model.bounds import Bounds
from auditor.model.step import Place
from auditor.shapes.reduced import RankRun

# Sites by name, so that those of a draft model, and the several that share a place, stay out.
_READ_HIDDEN = {Place.MLP_IN.value, Place.ROUTER.value, Place.HEAD.value}
_WRITE_HIDDEN = {Place.ATTENTION_OUT.value, Place.MLP_OUT.value}


def hidden_size(run: RankRun) -> Bounds:
    """Where sites disagree, those with more launches count."""
    launches: Counter[Bounds] = Counter()
    for group in run.groups:
        if group.site and group.site.name in _READ_HIDDEN:
            launches[group.shape.hull.k] += group.launches
        elif group.site and group.site.name in _WRITE_HIDDEN:
            launches[group.shape.hull.n] += group.launches
    size = Bounds()
    for bounds, _ in launches.most_common():
        size = size.meet(bounds) or size
    return size
