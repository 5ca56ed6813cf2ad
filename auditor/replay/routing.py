"""A trace does not show how tokens were routed, though it moves an expert layer's time severalfold.

Tokens are taken to spread evenly over some number of the experts. That number is fitted, so that the kernel which ran
takes the time that it took in the trace.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from auditor.libraries.engines import Candidate
from auditor.model.bounds import cdiv
from auditor.replay.heat import Heat
from auditor.replay.worker import Failed

ROUNDS = 3
CLOSE_ENOUGH = math.log(1.1)  # what replay achieves on dense GEMMs; even routing is kept if it does as well


def assume_routing(heats: Sequence[Heat], ran: dict[Heat, Candidate], given: int | None) -> str:
    """Set the routing of one layer's heats, and say what was assumed. `ran` has the trace's kernel, if it is here."""
    layer, track = heats[0].problem, heats[0].track
    active, why = layer.experts, "the kernel that ran could not be timed on the trace's GPU to test that"
    fewest = cdiv(layer.top_k, layer.ep)
    if given:
        active, why = min(max(given, fewest), layer.experts), "--active-experts says so"
    elif ran and heats[0].leg.gpu.name == track.machine.gpu.name:
        try:
            active, misfit = _fitted(ran, layer.experts, fewest)
            why = (
                f"the kernel that ran then comes within {math.expm1(misfit):.1%} of its times in the trace, on average"
            )
        except Failed:
            pass  # the screening reports it
    for heat in heats:
        heat.problem = replace(heat.problem, active_experts=active)
        heat.row.active_experts = active
    among = f"all {active}" if active == layer.experts else f"{active} of the {layer.experts}"
    return f"The trace does not show routing. Tokens were spread evenly over {among} experts: {why}."


def _fitted(ran: dict[Heat, Candidate], experts: int, fewest: int) -> tuple[int, float]:
    def misfit(active: int) -> float:
        total = 0.0
        for heat, candidate in ran.items():
            (timing,) = heat.track.times(replace(heat.problem, active_experts=active), [candidate], ROUNDS)
            total += abs(math.log(timing.median_main_ns / heat.row.observed_main_ns)) * heat.leg.main_ns
        return total / sum(heat.leg.main_ns for heat in ran)

    misfits = {experts: misfit(experts)}
    active = experts
    while misfits[experts] > CLOSE_ENOUGH and active > fewest:
        active = max(active // 2, fewest)
        misfits[active] = misfit(active)
    return min(misfits.items(), key=lambda item: item[1])
