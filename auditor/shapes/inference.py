"""What is known so far of the shapes on one rank."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from auditor.model.bounds import Shape
from auditor.model.copying import changed
from auditor.model.gemm import Gemm
from auditor.model.gpu import Gpu
from auditor.model.weight import Hypothesis, Weight
from auditor.shapes.context import Context
from auditor.shapes.grammar import Spot
from auditor.shapes.steps import UNKNOWN_MODEL


class SiteKey(NamedTuple):
    model: int
    spot: Spot


class Routing(NamedTuple):
    top_k: int | None = None
    experts: int | None = None
    ep: int = 1


@dataclass
class Inference:
    """The lists have one entry a context."""

    contexts: Sequence[Context]
    gpu: Gpu
    depths: Sequence[int]  # the layers of each model that ran; 0 where unknown
    communicates: bool
    models: Sequence[Sequence[Hypothesis]]
    weights: Sequence[Weight]
    gemms: list[Gemm] = field(default_factory=list)  # without their shapes
    shapes: list[Shape] = field(default_factory=list)
    conflicts: set[int] = field(default_factory=set)
    routing: dict[int, Routing] = field(default_factory=dict)  # by model
    site_weights: dict[SiteKey, Shape] = field(default_factory=dict)  # what a site's launches show together
    notes: list[str] = field(default_factory=list)

    @cached_property
    def sites(self) -> dict[SiteKey, list[int]]:
        """The contexts that multiply weights of one shape."""
        members: dict[tuple[int, Spot], list[int]] = defaultdict(list)
        for index, context in enumerate(self.contexts):
            if context.spot and context.model != UNKNOWN_MODEL:
                members[context.model, context.spot].append(index)
        return {SiteKey(*key): indices for key, indices in members.items()}

    def add(self, index: int, evidence: Shape) -> None:
        """Narrow a shape. If the evidence contradicts it, only what the caller itself described still stands."""
        if index in self.conflicts:
            return
        if both := self.shapes[index] & evidence:
            self.shapes[index] = both
        elif not self.contexts[index].call:
            self.conflicts.add(index)
            self.shapes[index] = Shape()

    def gemm(self, index: int) -> Gemm:
        gemm = changed(self.gemms[index], shape=self.shapes[index])
        routing = self.routing.get(self.contexts[index].model) if gemm.grouped else None
        if routing:
            return replace(
                gemm, experts=gemm.experts or routing.experts, top_k=gemm.top_k or routing.top_k, ep=routing.ep
            )
        return gemm
