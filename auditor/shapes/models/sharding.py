"""How vLLM and SGLang hold a model on one rank: which matrices they fuse, and how they split each."""

from collections.abc import Iterator
from enum import Enum, auto

from auditor.errors import InputError
from auditor.model.bounds import cdiv
from auditor.model.step import Place
from auditor.model.weight import Hypothesis, Weight
from auditor.shapes.models.parts import Layer, Matrix, Model, Part

VOCABULARY_PADDING = 64  # DEFAULT_VOCAB_PADDING_SIZE in both engines
TP_SIZES = (1, 2, 4, 8, 16, 32, 64)


class Split(Enum):
    NONE = auto()  # every rank has a copy
    N = auto()
    K = auto()
    KV_HEADS = auto()  # as N, but with more ranks than heads, each rank has a copy of one head
    VOCABULARY = auto()


# Each line is one GEMM, in the order in which a layer runs them. A layer may lack any of the parts.
GEMMS: tuple[tuple[Place, dict[Part, Split]], ...] = (
    (Place.ATTENTION_IN, {Part.QUERY_DOWN: Split.NONE, Part.KV_DOWN: Split.NONE}),
    (Place.ATTENTION_IN, {Part.QUERY: Split.N, Part.KEY: Split.KV_HEADS, Part.VALUE: Split.KV_HEADS}),
    (Place.ATTENTION_IN, {Part.QUERY_UP: Split.N}),
    (Place.OTHER, {Part.INDEX_QUERY: Split.NONE}),
    (Place.OTHER, {Part.INDEX_KEY: Split.NONE, Part.INDEX_WEIGHTS: Split.NONE}),
    (Place.ATTENTION_IN, {Part.KV_UP: Split.N}),
    (Place.ATTENTION_OUT, {Part.ATTENTION_OUT: Split.K}),
    (Place.RECURRENT_IN, {Part.RECURRENT_IN: Split.N}),
    (Place.RECURRENT_IN, {Part.RECURRENT_GATES: Split.N}),
    (Place.RECURRENT_OUT, {Part.RECURRENT_OUT: Split.K}),
    (Place.MLP_IN, {Part.MLP_IN: Split.N}),
    (Place.MLP_OUT, {Part.MLP_OUT: Split.K}),
    (Place.ROUTER, {Part.ROUTER: Split.NONE}),
    (Place.MLP_IN, {Part.SHARED_IN: Split.N}),
    (Place.MLP_OUT, {Part.SHARED_OUT: Split.K}),
    (Place.OTHER, {Part.SHARED_GATE: Split.NONE}),
    (Place.EXPERTS_IN, {Part.EXPERTS_IN: Split.N}),
    (Place.EXPERTS_OUT, {Part.EXPERTS_OUT: Split.K}),
    (Place.HEAD, {Part.HEAD: Split.VOCABULARY}),
)


class Indivisible(Exception):
    """No engine can split the model in this way."""


def shard(model: Model, tp: int | None, ep: int | None) -> tuple[Hypothesis, ...]:
    """One hypothesis for each way of splitting the model that agrees with the sizes given."""
    has_experts = any(Part.EXPERTS_IN in layer for layer in model.layers)
    found, refusals = [], []
    for tp_size in [tp] if tp else TP_SIZES:
        ep_sizes = [1] if not has_experts else [ep] if ep else sorted({1, tp_size})
        for ep_size in ep_sizes:
            try:
                found.append(_Rank(model, tp_size, ep_size).hypothesis())
            except Indivisible as refusal:
                refusals.append(refusal)
    if not found:
        raise InputError(f"{model.name}: {refusals[0]}")
    return tuple(found)


def _share(size: int, ranks: int, what: str, option: str = "--tp") -> int:
    if size % ranks:
        raise Indivisible(f"{what} ({size}) does not divide among {option} {ranks} ranks")
    return size // ranks


class _Rank:
    def __init__(self, model: Model, tp: int, ep: int) -> None:
        self._model, self._tp, self._ep = model, tp, ep

    def hypothesis(self) -> Hypothesis:
        model = self._model
        heads = _share(model.heads, self._tp, "num_attention_heads") if model.heads else None
        weights = tuple(dict.fromkeys(weight for layer in model.layers for weight in self._weights(layer)))
        caches = {cache for layer in model.layers if (cache := self._kv_cache(layer))}
        kv_heads, head_size = caches.pop() if len(caches) == 1 else (None, None)
        return Hypothesis(model.name, weights, self._tp, self._ep, model.layer_count, heads, kv_heads, head_size)

    def _kv_cache(self, layer: Layer) -> tuple[int, int] | None:
        """The KV heads of this rank, and their size. Latent attention caches one head: the whole latent."""
        if Part.KV_DOWN in layer:
            return 1, layer[Part.KV_DOWN].n
        if Part.KEY not in layer:
            return None
        all_heads = self._all_kv_heads(layer)
        if all_heads >= self._tp:
            return _share(all_heads, self._tp, "num_key_value_heads"), layer[Part.KEY].n // all_heads
        if self._tp % all_heads:
            raise Indivisible(f"num_key_value_heads ({all_heads}) does not divide --tp {self._tp}")
        return 1, layer[Part.KEY].n // all_heads

    def _all_kv_heads(self, layer: Layer) -> int:
        assert self._model.heads
        value_size = layer[Part.ATTENTION_OUT].k // self._model.heads
        return layer.get(Part.VALUE, layer[Part.KEY]).n // value_size

    def _weights(self, layer: Layer) -> Iterator[Weight]:
        for place, splits in GEMMS:
            held = [self._held(layer, part, split) for part, split in splits.items() if part in layer]
            if held:
                n, (_, k, experts) = sum(matrix.n for matrix in held), held[0]
                yield Weight(n, k, place, experts=experts, top_k=self._model.top_k if experts else None)

    def _held(self, layer: Layer, part: Part, split: Split) -> Matrix:
        n, k, experts = layer[part]
        ranks, what = self._tp, f"the width of {part.name.lower().replace('_', '-')}"
        if experts:
            # Expert parallelism deals out whole experts, and any ranks that are left over split each one.
            if max(self._tp, self._ep) % min(self._tp, self._ep):
                raise Indivisible(f"one of --tp {self._tp} and --ep {self._ep} must divide the other")
            experts, ranks = _share(experts, self._ep, "the number of experts", "--ep"), max(self._tp // self._ep, 1)
        match split:
            case Split.N:
                n = _share(n, ranks, what)
            case Split.K:
                k = _share(k, ranks, what)
            case Split.KV_HEADS:
                n //= min(self._all_kv_heads(layer), ranks)
            case Split.VOCABULARY:
                n = _share(cdiv(n, VOCABULARY_PADDING) * VOCABULARY_PADDING, ranks, "the padded vocabulary")
        return Matrix(n, k, experts)
