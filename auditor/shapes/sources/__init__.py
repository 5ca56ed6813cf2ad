"""The sources of evidence on shapes. Each narrows what those before it found."""

from auditor.shapes.inference import Inference
from auditor.shapes.sources import config, direct, experts, lists, neighbours, rows, sites

SOURCES = (direct.narrow, rows.narrow, experts.narrow, neighbours.narrow, sites.narrow, config.narrow, lists.narrow)


def infer(inference: Inference) -> None:
    for narrow in SOURCES:
        narrow(inference)
