"""A model's weights, as one rank holds them."""

from dataclasses import dataclass

from auditor.model.step import Place


@dataclass(frozen=True)
class Weight:
    n: int
    k: int
    place: Place | None = None
    dtype: str | None = None  # where the weight fits only the kernels for its quantisation
    experts: int | None = None  # on this rank; N and K are one expert's
    top_k: int | None = None
    padded: bool = False  # the engine may round N and K up for its kernel


@dataclass(frozen=True)
class Hypothesis:
    """One way in which a model may have run. The trace has to bear it out."""

    name: str  # of the model, for messages
    weights: tuple[Weight, ...]  # each distinct one, in the order of a forward pass
    tp: int = 1
    ep: int = 1
    layers: int | None = None
    heads: int | None = None  # query heads on this rank
    kv_heads: int | None = None
    head_size: int | None = None
    complete: bool = False  # it lists every weight that runs, as the engine holds it
