"""A model as its checkpoint defines it: layers of matrices, before an engine fuses them or splits them over ranks."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple


class Part(Enum):
    """What one matrix of a layer is."""

    QUERY = auto()  # with the output's gate, where one matrix holds both
    KEY = auto()
    VALUE = auto()
    ATTENTION_GATE = auto()  # where it is a matrix of its own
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
    RECURRENT_GROUPS = auto()  # the rows of Mamba-2's input that groups of heads share: B and C
    RECURRENT_GATES = auto()  # a gated delta net's update and decay rates, two for each head
    STATE_SELECT = auto()  # Mamba-1's x_proj
    STATE_STEP = auto()  # and its dt_proj
    RECURRENT_OUT = auto()
    MLP_IN = auto()  # gate and up together, where the MLP is gated
    MLP_OUT = auto()
    ROUTER = auto()
    SHARED_IN = auto()
    SHARED_OUT = auto()
    SHARED_GATE = auto()
    EXPERTS_IN = auto()
    EXPERTS_OUT = auto()
    # Gemma's smaller models mix an embedding into each layer.
    EMBEDDING_GATE = auto()
    EMBEDDING_OUT = auto()
    HEAD = auto()


class Matrix(NamedTuple):
    n: int  # outputs
    k: int  # inputs
    experts: int | None = None
    heads: int | None = None  # that its outputs belong to, where a rank must hold whole ones: KV heads or groups


Layer = dict[Part, Matrix]


@dataclass(frozen=True)
class Model:
    layers: tuple[Layer, ...]  # in the order in which they run; the head is the last
    layer_count: int | None
    heads: int | None  # query heads
    top_k: int | None = None
    expert_alignment: int = 1  # a backend may round an expert's sizes up, unless they are multiples of this


class NotUnderstood(Exception):
    """One source cannot give the model's layout; another may. The message says what it lacks."""


class Unsupported(NotUnderstood):
    """The model has a part that is not known, so any other source would be misread."""
