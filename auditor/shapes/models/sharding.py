"""How vLLM and SGLang hold a model on one rank: which matrices they fuse, and how they split each."""

from collections.abc import Iterator
from enum import Enum, auto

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
    HEADS = auto()  # as N, but with more ranks than heads, each rank has a copy of one head
    VOCABULARY = auto()


# Each line is one GEMM, in the order in which a layer runs them. A layer may lack any of the parts.
GEMMS: tuple[tuple[Place, dict[Part, Split]], ...] = (
    (Place.ATTENTION_IN, {Part.QUERY_DOWN: Split.NONE, Part.KV_DOWN: Split.NONE}),
    (Place.ATTENTION_IN, {Part.QUERY: Split.N, Part.KEY: Split.HEADS, Part.VALUE: Split.HEADS}),
    (Place.ATTENTION_IN, {Part.QUERY_UP: Split.N}),
    (Place.OTHER, {Part.INDEX_QUERY: Split.NONE}),
    (Place.OTHER, {Part.INDEX_KEY: Split.NONE, Part.INDEX_WEIGHTS: Split.NONE}),
    (Place.ATTENTION_IN, {Part.KV_UP: Split.N}),
    (Place.OTHER, {Part.ATTENTION_GATE: Split.N}),
    (Place.ATTENTION_OUT, {Part.ATTENTION_OUT: Split.K}),
    (Place.RECURRENT_IN, {Part.RECURRENT_IN: Split.N, Part.RECURRENT_GROUPS: Split.HEADS}),
    (Place.RECURRENT_IN, {Part.RECURRENT_GATES: Split.N}),
    (Place.OTHER, {Part.STATE_SELECT: Split.K}),
    (Place.OTHER, {Part.STATE_STEP: Split.N}),
    (Place.RECURRENT_OUT, {Part.RECURRENT_OUT: Split.K}),
    (Place.MLP_IN, {Part.MLP_IN: Split.N}),
    (Place.MLP_OUT, {Part.MLP_OUT: Split.K}),
    (Place.ROUTER, {Part.ROUTER: Split.NONE}),
    (Place.MLP_IN, {Part.SHARED_IN: Split.N}),
    (Place.MLP_OUT, {Part.SHARED_OUT: Split.K}),
    (Place.OTHER, {Part.SHARED_GATE: Split.NONE}),
    (Place.EXPERTS_IN, {Part.EXPERTS_IN: Split.N}),
    (Place.EXPERTS_OUT, {Part.EXPERTS_OUT: Split.K}),
    (Place.OTHER, {Part.EMBEDDING_GATE: Split.NONE}),
    (Place.OTHER, {Part.EMBEDDING_OUT: Split.NONE}),
    (Place.HEAD, {Part.HEAD: Split.VOCABULARY}),
)


class Indivisible(Exception):
    """No engine can split the model in this way."""


def shard(model: Model, name: str, tp: int | None, ep: int | None) -> tuple[Hypothesis, ...]:
    """One hypothesis for each way of splitting the model that agrees with the sizes given."""
    has_experts = any(Part.EXPERTS_IN in layer for layer in model.layers)
    found, refusals = [], []
    for tp_size in [tp] if tp else TP_SIZES:
        ep_sizes = [ep] if ep else sorted({1, tp_size})
        for ep_size in ep_sizes if has_experts else [1]:
            try:
                found.append(_Rank(model, tp_size, ep_size).hypothesis(name))
            except Indivisible as refusal:
                refusals.append(refusal)
    if not found:
        raise refusals[0]
    return tuple(found)


def _share(size: int, ranks: int, what: str, option: str = "--tp") -> int:
    if size % ranks:
        raise Indivisible(f"{what} ({size}) does not divide among {option} {ranks} ranks")
    return size // ranks


class _Rank:
    def __init__(self, model: Model, tp: int, ep: int) -> None:
        self._model, self._tp, self._ep = model, tp, ep

    def hypothesis(self, name: str) -> Hypothesis:
        model = self._model
        heads = _share(model.heads, self._tp, "num_attention_heads") if model.heads else None
        layers = {frozenset(layer.items()): layer for layer in model.layers}.values()
        weights = tuple(dict.fromkeys(weight for layer in layers for weight in self._weights(layer)))
        caches = {cache for layer in layers if (cache := self._kv_cache(layer))}
        kv_heads, head_size = caches.pop() if len(caches) == 1 else (None, None)
        return Hypothesis(
            name,
            weights,
            tp=self._tp,
            ep=self._ep,
            layers=model.layer_count,
            heads=heads,
            kv_heads=kv_heads,
            head_size=head_size,
        )

    def _kv_cache(self, layer: Layer) -> tuple[int, int] | None:
        """The KV heads of this rank, and their size. Latent attention caches one head: the whole latent."""
        if Part.KV_DOWN in layer:
            return 1, layer[Part.KV_DOWN].n
        key = layer.get(Part.KEY)
        return (self._heads_held(key.heads), key.n // key.heads) if key and key.heads else None

    def _heads_held(self, heads: int) -> int:
        if max(heads, self._tp) % min(heads, self._tp):
            raise Indivisible(f"its {heads} KV heads or groups cannot be shared out among --tp {self._tp} ranks")
        return max(heads // self._tp, 1)

    def _weights(self, layer: Layer) -> Iterator[Weight]:
        for place, splits in GEMMS:
            held = [self._held(part, layer[part], split) for part, split in splits.items() if part in layer]
            if held and held[0].experts:
                yield self._expert_weight(place, held[0], layer)
            elif held:
                yield Weight(sum(matrix.n for matrix in held), held[0].k, place)

    def _expert_weight(self, place: Place, held: Matrix, layer: Layer) -> Weight:
        output = self._held(Part.EXPERTS_OUT, layer[Part.EXPERTS_OUT], Split.K)
        padded = any(size % self._model.expert_alignment for size in (output.n, output.k))
        return Weight(held.n, held.k, place, experts=held.experts, top_k=self._model.top_k, padded=padded)

    def _held(self, part: Part, matrix: Matrix, split: Split) -> Matrix:
        n, k, experts, heads = matrix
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
            case Split.HEADS:
                assert heads
                n = n // heads * self._heads_held(heads)
            case Split.VOCABULARY:
                n = _share(cdiv(n, VOCABULARY_PADDING) * VOCABULARY_PADDING, ranks, "the padded vocabulary")
        return Matrix(n, k, experts)
