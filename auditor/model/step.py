"""A served model repeats one sequence of kernels. A step is one pass through it, and a site one place in it."""

from dataclasses import dataclass
from enum import StrEnum


class Phase(StrEnum):
    UNKNOWN = ""
    PREFILL = "prefill"  # some request has its prompt in the step; others may be decoding beside it
    DECODE = "decode"


class Place(StrEnum):
    """What a weight does in a transformer."""

    ATTENTION_IN = "attention-in"
    ATTENTION_OUT = "attention-out"
    RECURRENT_IN = "recurrent-in"
    RECURRENT_OUT = "recurrent-out"
    MLP_IN = "mlp-in"
    MLP_OUT = "mlp-out"
    ROUTER = "router"
    EXPERTS_IN = "experts-in"
    EXPERTS_OUT = "experts-out"
    HEAD = "head"
    OTHER = "other"


OTHER_SITES = ("attention-inner", "attention-absorbed", "input", "gate", "experts", "other")  # names at Place.OTHER


@dataclass(frozen=True)
class Step:
    """A kind of step. A trace has many steps of each kind."""

    tokens: int | None = None  # with a graph's padding
    phase: Phase = Phase.UNKNOWN
    draft: bool = False  # a pass of a draft model, after its target's step


@dataclass(frozen=True)
class Site:
    """The launches of a site multiply weights of one shape, in every layer and step."""

    name: str  # unique on its rank, and the same in two runs of one model: its place, numbered where several share it
    place: Place
    order: int  # sorts the sites as a step runs them
