"""A quantiser, or the small kernels around it, that outlasts the GEMM whose input it prepares."""

from collections.abc import Iterator, Sequence

from auditor.libraries.advising import Remedy
from auditor.model.group import Group
from auditor.suspects.rates import Rates
from auditor.suspects.reach import LAUNCH_NS, speeds
from auditor.suspects.sign import Sign

RULE = "slow-quantiser"
BYTES_PER_ELEMENT = 3  # it reads two and writes one
MIN_SLOWDOWN = 2  # beside a plain copy of as many bytes
WIDE_N = 2048  # from about here, a GEMM takes twice as long as such a copy of its input
REMEDY = Remedy(
    "Use a faster quantiser, or fuse it into the norm or activation before it.",
    vllm="set fuse_norm_quant and fuse_act_quant in the pass_config of --compilation-config.",
)
_GLUE_REMEDY = Remedy("Convert the weights' scales once, when they are loaded, and fuse the rest into the quantiser.")


def find(groups: Sequence[Group], rates: Rates) -> Iterator[Sign]:
    for group in groups:
        if group.glue_ns > group.quantiser_ns and group.glue_ns + group.quantiser_ns > group.time_ns:
            reason = "Copies and other elementwise kernels around the quantiser make it outlast the GEMM."
            yield Sign(RULE, group, reason, _GLUE_REMEDY, group.glue_ns / group.launches, "", "", variant="glue")
        if group.quantiser_ns <= group.time_ns:
            continue
        quantiser_ns, best = group.quantiser_ns / group.launches, speeds(group.rank.gpu)
        m, n, k = group.shape.hull
        if best and m.bounded and k.bounded:
            needed_ns = best.launch_ns + m.high * k.high * BYTES_PER_ELEMENT / best.gb_per_s
        elif n.high >= WIDE_N:
            needed_ns = max(LAUNCH_NS, group.time_ns / group.launches / 2)
        else:
            continue
        if quantiser_ns > MIN_SLOWDOWN * needed_ns:
            reason = f"Quantising the input takes {group.quantiser_ns / group.time_ns:.1f} times as long as the GEMM."
            yield Sign(RULE, group, reason, REMEDY, quantiser_ns - needed_ns, "true", "quantiser_us <= duration_us")
