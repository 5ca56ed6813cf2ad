"""One module a sign. Its `find(groups, rates)` yields a Sign for each group that shows it."""

from auditor.suspects.signs import (
    below_roofline,
    cliff,
    costly_helpers,
    fallback_kernel,
    few_workgroups,
    launch_loop,
    low_alignment,
    oversized_tile,
    padded_experts,
    ranks_disagree,
    simt_fallback,
    slow_quantiser,
    slow_site,
    small_expert_tile,
    small_tile,
    widened_weights,
)

# Causes come before symptoms, since a group counts towards the first sign that it shows.
SIGNS = (
    launch_loop,
    low_alignment,
    simt_fallback,
    widened_weights,
    padded_experts,
    small_expert_tile,
    small_tile,
    oversized_tile,
    cliff,
    ranks_disagree,
    fallback_kernel,
    costly_helpers,
    slow_quantiser,
    few_workgroups,
    slow_site,
    below_roofline,
)
