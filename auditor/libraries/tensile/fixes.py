"""A TunableOp file: the versions that it holds for, then a solution for each shape."""

from collections.abc import Sequence

from auditor.libraries.engines import Tables, Tuned
from auditor.model.gpu import Gpu


def _write(entries: Sequence[Tuned], gpu: Gpu) -> dict[str, str]:
    lines = dict.fromkeys(line for entry in entries for line in entry.records)
    return {"tunableop_results0.csv": "".join(f"{line}\n" for line in lines)}


TABLES = {
    "tunableop": Tables(
        _write,
        "Set PYTORCH_TUNABLEOP_ENABLED=1 and PYTORCH_TUNABLEOP_TUNING=0, and copy DIR/tunableop_results0.csv into "
        "the working directory, once for each GPU with its number in place of the 0",
        exact=True,
    )
}
