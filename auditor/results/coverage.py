"""How much of a trace an audit saw."""

from collections import Counter
from collections.abc import Collection, Sequence

from auditor.libraries.names import identifier, normalise
from auditor.model.group import Group
from auditor.model.kernel import Role
from auditor.model.path import UNRECOGNISED
from auditor.results.schema import Coverage, KernelTotal
from auditor.shapes.reduced import OtherKernel, RankRun

# Of all kernel time. Every trace has a tail of small helpers that no list names; a GEMM that matters lies above it.
COSTLY_SHARE = 0.01


def by_function(kernels: Sequence[OtherKernel]) -> list[KernelTotal]:
    """Totals for each function, whatever its template arguments; the costliest first."""
    launches: Counter[str] = Counter()
    time_ns: Counter[str] = Counter()
    for kernel in kernels:
        launches[kernel.name] += kernel.launches
        time_ns[kernel.name] += kernel.time_ns
    function_launches: Counter[str] = Counter()
    function_ns: Counter[str] = Counter()
    for name in time_ns:
        function = identifier(normalise(name))
        function_launches[function] += launches[name]
        function_ns[function] += time_ns[name]
    return [KernelTotal(name, function_launches[name], total_ns) for name, total_ns in function_ns.most_common()]


def unknown_kernels(ranks: Sequence[RankRun]) -> list[KernelTotal]:
    """The costly kernels of which nothing is known. Any of them may be a GEMM."""
    least_ns = COSTLY_SHARE * sum(rank.kernel_ns for rank in ranks)
    unknown = [kernel for rank in ranks for kernel in rank.others if kernel.role == Role.UNKNOWN]
    return [total for total in by_function(unknown) if total.time_ns > least_ns]


def unrecognised_kernels(groups: Sequence[Group]) -> list[KernelTotal]:
    """Those that look like a GEMM and are not understood."""
    alike = (group for group in groups if group.path.family == UNRECOGNISED)
    return by_function([OtherKernel(group.launch.name, Role.GEMM, group.launches, group.time_ns) for group in alike])


def measure(ranks: Sequence[RankRun], judged: Collection[Group], unknown: Sequence[KernelTotal]) -> Coverage:
    launches = gemm_ns = path_ns = m_ns = shape_ns = conflict_ns = checked_ns = 0
    for rank in ranks:
        for group in rank.groups:
            time_ns, (m, n, k) = group.total_ns, group.shape.hull
            has_path = group.path.family != UNRECOGNISED
            launches += group.launches
            gemm_ns += time_ns
            if has_path:
                path_ns += time_ns
            if group.conflict:
                conflict_ns += time_ns
            if m.value:
                m_ns += time_ns
                if n.value and k.value:
                    shape_ns += time_ns
                if has_path:
                    checked_ns += time_ns
    return Coverage(
        kernel_launches=sum(rank.kernel_launches for rank in ranks),
        kernel_ns=sum(rank.kernel_ns for rank in ranks),
        gemm_launches=launches,
        gemm_ns=gemm_ns,
        known_path_ns=path_ns,
        known_m_ns=m_ns,
        known_shape_ns=shape_ns,
        judged_launches=sum(group.launches for group in judged),
        judged_ns=sum(group.total_ns for group in judged),
        hidden_graph_replays=sum(rank.hidden_replays for rank in ranks),
        hidden_graph_ns=sum(rank.hidden_ns for rank in ranks),
        conflict_ns=conflict_ns,
        checked_ns=checked_ns,
        unknown_kernel_ns=sum(kernel.time_ns for kernel in unknown),
    )
