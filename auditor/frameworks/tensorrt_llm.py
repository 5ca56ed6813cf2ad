"""TensorRT-LLM."""

import re

from auditor.frameworks.framework import Framework
from auditor.libraries.names import NUMBER
from auditor.model.step import Phase, Step

_STEP = re.compile(rf"\[Executor\] _forward_step[ \d]*: \d+ ctx reqs, {NUMBER} ctx tokens, {NUMBER} gen reqs")


def step_mark(text: str) -> Step | None:
    if not (found := _STEP.match(text)):
        return None
    return Step(int(found[1]) + int(found[2]), Phase.PREFILL if int(found[1]) else Phase.DECODE)


FRAMEWORK = Framework("tensorrt-llm", telltale=r"^\[Executor\]", mark_prefix="[Executor]", step_mark=step_mark)
