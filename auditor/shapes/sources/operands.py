"""The number types of expert kernels whose names show none, from what feeds the second of their two GEMMs."""

from collections import defaultdict
from dataclasses import replace

from auditor.model.gemm import Operand
from auditor.model.step import Place
from auditor.shapes.inference import Inference

_DENSE_PLACES = (Place.ATTENTION_IN, Place.ATTENTION_OUT)


def narrow(inference: Inference) -> None:
    shown: dict[tuple[int, str], set[Operand]] = defaultdict(set)
    for key, members in inference.sites.items():
        if key.spot.place != Place.EXPERTS_OUT:
            continue
        unquantised = _dense_operand(inference, key.model)
        for context in (inference.contexts[index] for index in members):
            feeder, activation = context.lead.feeder, context.lead.activation
            if feeder:
                shown[key.model, context.launch.name].add(Operand(feeder.quantised_type, feeder.feeds))
            elif activation:
                is_plain = not activation.quantises and not context.lead.quantisers
                shown[key.model, context.launch.name].add(unquantised if is_plain else Operand())
    for index, (context, gemm) in enumerate(zip(inference.contexts, inference.gemms, strict=True)) if shown else ():
        operands = shown.get((context.model, context.launch.name), ())
        if len(operands) == 1 and not gemm.w.type and not gemm.x.type and (operand := next(iter(operands))).type:
            inference.gemms[index] = replace(gemm, w=operand, x=operand)


def _dense_operand(inference: Inference, model: int) -> Operand:
    """The 16-bit type that all of a model's attention projections have, if there is one."""
    sites = (
        members for key, members in inference.sites.items() if key.model == model and key.spot.place in _DENSE_PLACES
    )
    types = {inference.gemms[index].w.type for members in sites for index in members} - {None}
    number_type = types.pop() if len(types) == 1 else None
    return Operand(number_type if number_type and number_type.bits == 16 else None)
