"""The sources of evidence on shapes. Each narrows what those before it found."""

from auditor.shapes.inference import Inference
from auditor.shapes.sources import config, direct, experts, lists, neighbours, operands, rows, sites

SOURCES = (direct, operands, rows, experts, neighbours, sites, config, lists)


def infer(inference: Inference) -> None:
    for source in SOURCES:
        source.narrow(inference)
