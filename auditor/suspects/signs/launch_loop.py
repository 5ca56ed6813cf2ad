"""A loop of small launches, one for each expert, in place of one grouped launch."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.sign import Sign

MIN_LOOP = 16  # GEMMs between two norms. A dense block has up to 7, and a loop over 8 experts has 16 or 24
SMALL_NS = 100_000  # a longer launch loses little to its start and its last wave
MAX_WAVES = 2  # of workgroups; so does a launch with more
USUAL_SMS = 128  # for a trace that does not give them
USUAL_SPEEDUP = 2  # llama.cpp#18202 reports more, for 128 experts
REMEDY = Remedy(
    "Multiply all experts in one grouped launch.",
    pytorch="torch.nn.functional.grouped_mm does that.",
)


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        if group.gemms_in_layer >= MIN_LOOP and not group.gemm.grouped and _is_small(group):
            reason = (
                f"A layer launches about {group.gemms_in_layer:,.0f} small GEMMs one after another, as a loop over "
                "experts does. Each is too small to keep the GPU busy."
            )
            yield Sign("launch-loop", group, reason, REMEDY, group.mean_ns * (1 - 1 / USUAL_SPEEDUP), "", "")


def _is_small(group: Group) -> bool:
    most_workgroups = MAX_WAVES * (group.rank.gpu.sms or USUAL_SMS)
    return group.time_ns < SMALL_NS * group.launches and group.launch.workgroups <= most_workgroups
