"""A model as its checkpoint defines it: layers of matrices, before an engine fuses them or splits them over ranks."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Part(Enum):
    """What one matrix of a layer is."""

    QUERY = auto()  # with the output's gate, where the model has one
    KEY = auto()
    VALUE = auto()
    ATTENTION_OUT = auto()
    # Latent attention, as in DeepSeek-V2, projects down to a low rank and then up to the heads.
    QUERY_DOWN = auto()
    KV_DOWN = auto()
    QUERY_UP = auto()
    KV_UP = auto()
    # Sparse attention, as in DeepSeek-V3.2, scores the keys with an indexer.
    INDEX_QUERY = auto()
    INDEX_KEY = auto()
    INDEX_WEIGHTS = auto()
    # Linear attention and state-space layers.
    RECURRENT_IN = auto()
    RECURRENT_GATES = auto()  # a gated delta net's update and decay rates, two for each head
    RECURRENT_OUT = auto()
    MLP_IN = auto()  # gate and up together, where the MLP is gated
    MLP_OUT = auto()
    ROUTER = auto()
    SHARED_IN = auto()
    SHARED_OUT = auto()
    SHARED_GATE = auto()
    EXPERTS_IN = auto()
    EXPERTS_OUT = auto()
    HEAD = auto()


class Matrix(NamedTuple):
    n: int  # outputs
    k: int  # inputs
    experts: int | None = None


Layer = dict[Part, Matrix]


@dataclass(frozen=True)
class Model:
    name: str
    layers: tuple[Layer, ...]  # in the order in which they run; the head is the last
    layer_count: int | None
    heads: int | None  # query heads
    top_k: int | None = None
    pads_experts: bool = False  # engines round the experts' sizes up, each backend in its own way
