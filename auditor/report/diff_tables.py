"""The tables of a post-mortem. A time that no trace shows as such is marked with ~."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from auditor.libraries import path_name
from auditor.postmortem.bands import Band, is_experts, site_name
from auditor.postmortem.bits import Bits
from auditor.postmortem.diff import Diff
from auditor.postmortem.pairs import Pair
from auditor.postmortem.phases import PhaseDiff, Spread, StepTimes
from auditor.postmortem.split import CAUSES, GEMM, WORK, Change
from auditor.report.blocks import MAX_ROWS, Row, Table, table_of
from auditor.report.diff_words import idle_parts, rank_name
from auditor.report.words import count, figure, sizes

NARROW_NAME, WIDE_NAME = 40, 80  # characters of a kernel's name
MAX_UNFOLDED_BITS = 12
_SHOWN_NS = 500  # less is 0.000 ms


def ms(time_ns: float, observed: bool = True, sign: str = "") -> str:
    return f"{'' if observed else '~'}{figure(round(time_ns) / 1e6, sign)}"


def more(rows: int, limit: int) -> str:
    option = "--all" if limit < MAX_ROWS else "--format json"
    return f"and {count(rows - limit, 'more row')} ({option})" if rows > limit else ""


def causes(diff: Diff) -> Table:
    def row(name: str, change: Change, remark: str = "") -> Row:
        after, delta = ms(change.after_ns, diff.observed), ms(change.delta_ns, diff.observed, "+")
        if change.after_ns < 0:  # a scaled mix of shapes is a remainder, and no run's time
            return [name, "", "", delta, remark]
        return [name, ms(change.before_ns), after, delta, remark]

    def cause_rows(kinds: Sequence[str]) -> Iterator[Row]:
        for kind in sorted(kinds, key=lambda kind: (not split.causes[kind].beyond_noise, -abs(diff.causes_ns[kind]))):
            change = split.causes[kind]
            if max(change.before_ns, abs(change.after_ns)) >= _SHOWN_NS:
                yield row(CAUSES[kind], change, "" if change.beyond_noise else "within noise")

    split = diff.split
    rows = [*cause_rows(WORK), row("the GPU's work in all", split.total(WORK)), *cause_rows(["waiting"])]
    parts = idle_parts(diff)
    rows += [row(f"idle {name}", part) for name, part in parts.items()] if parts else cause_rows(["idle"])
    return Table(
        ["cause", "before", "after", "change", ""],
        rows,
        "lrrrl",
        total=row("end to end", split.total()),
        sortable=False,
    )


def steps(phases: Sequence[PhaseDiff]) -> Table:
    def rate(times: StepTimes, time_ns: int) -> str:
        tokens_per_s = times.tokens_per_s(time_ns)
        return f"{tokens_per_s:,.0f}" if tokens_per_s else ""

    other = "other" if len(phases) > 1 else "all"  # steps of no known phase
    rows = [
        (f"{phase.phase or other} {run}", times)
        for phase in phases
        for run, times in (("before", phase.before), ("after", phase.after))
        if times
    ]
    columns: dict[str, list[str]] = {
        "phase": [name for name, _ in rows],
        "steps": [f"{times.steps:,}" for _, times in rows],
        "GPU ms a step": [_spread(times.step_busy_ns, ms) for _, times in rows],
        "wall ms": [ms(times.step_wall_ns.median) for _, times in rows],
        "GPU tok/s": [rate(times, times.busy_ns) for _, times in rows],
        "wall tok/s": [rate(times, times.wall_ns) for _, times in rows],
    }
    speedups = [
        f"{phase.phase or other} {_spread(phase.speedup, '{:.2f}'.format, 'x')}" for phase in phases if phase.speedup
    ]
    caption = f"Speed-up of like steps on the GPU: {', '.join(speedups)}." if speedups else ""
    return table_of(columns, ["phase"], caption)


def _spread(values: Spread, spell: Callable[[float], str], unit: str = "") -> str:
    low, high = spell(values.low), spell(values.high)
    return f"{spell(values.median)}{unit}" + (f" ({low}..{high})" if low != high else "")


def by_m(bands: Sequence[Band], gpus: int, limit: int) -> Table:
    shown = bands[:limit]
    columns: dict[str, list[str]] = {
        "path": _changes(shown),
        "M": [sizes(band.m) for band in shown],
        **_times(shown, gpus),
        "after is": [band.verdict for band in shown],
    }
    return table_of(columns, ["path", "after is"], more(len(bands), limit))


def gemms(bands: Sequence[Band], gpus: int, limit: int, wide: bool) -> Table:
    """A narrow table gives a weight by its site where it has one, and a wide one adds its sizes and launches."""
    shown = bands[:limit]
    sites = [site_name(band.costliest) for band in shown]
    columns = {"site": sites, "M": [sizes(band.m) for band in shown]}
    if wide or not all(sites):
        columns["N"] = [sizes(band.sizes.n) for band in shown]
        columns["K"] = [sizes(band.sizes.k) for band in shown]
    types = [_types(band.costliest) for band in shown]
    if wide or (len(set(types)) > 1 and not all(sites)):
        columns["type"] = types
    columns["path"] = [paths(band) for band in shown]
    if wide:
        launches = [sum(pair.launches for pair in band.pairs) / gpus for band in shown]
        columns["launches"] = [f"{each:,.0f}" for each in launches]
    columns |= _times(shown, gpus)
    if wide:
        columns["with quantisers"] = [_with_quantisers(band) for band in shown]
    return table_of(columns, ["site", "type", "path"], more(len(bands), limit))


def other_kernels(diff: Diff, limit: int, wide: bool) -> Table:
    kernels = diff.moved_kernels[:limit]
    width = WIDE_NAME if wide else NARROW_NAME
    columns = {
        "kernel": [k.name if len(k.name) <= width else k.name[: width - 3] + "..." for k in kernels],
        "cause": [k.kind.removesuffix("-kernels") for k in kernels],
        "before": [ms(k.before_ns) for k in kernels],
        "after": [ms(k.after_ns, diff.observed) for k in kernels],
        "change": [ms(k.delta_ns, diff.observed, "+") for k in kernels],
    }
    return table_of(columns, ["kernel", "cause"], more(len(diff.moved_kernels), limit))


def ranks(diff: Diff, limit: int) -> Table:
    """The straggler first, then by the change in work."""
    straggler = diff.devices[diff.straggler.index] if diff.straggler else None
    devices = sorted(diff.devices, key=lambda each: (each is not straggler, -abs(each.split.total(WORK).delta_ns)))
    shown = devices[:limit]
    columns = {
        "rank": [rank_name(diff, each) for each in shown],
        "work before": [ms(each.split.total(WORK).before_ns) for each in shown],
    }
    for name, kinds in {"work": WORK, "GEMMs": GEMM, "waiting": ["waiting"], "idle": ["idle"]}.items():
        columns[name] = [ms(each.split.total(kinds).delta_ns, each.pairing.observed, "+") for each in shown]
    return table_of(columns, ["rank"], more(len(devices), limit))


def bits(rows: Sequence[Bits], limit: int) -> Table:
    """Those that differ first. Many shapes are folded to a row for each weight, pair of paths and outcome."""
    folded: dict[object, list[Bits]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (bool(row.identical), row.n, row.k, row.m)):
        key = (row.a, row.b, row.n, row.k, row.engine, row.identical) if len(rows) > MAX_UNFOLDED_BITS else row
        folded[key].append(row)
    shown = list(folded.values())[:limit]
    columns = {
        "paths": [f"{each[0].a} > {each[0].b}" for each in shown],
        "M": [_range([str(each[0].m), str(each[-1].m)]) for each in shown],
        "N": [str(each[0].n) for each in shown],
        "K": [str(each[0].k) for each in shown],
        "shapes": [str(len(each)) if len(folded) < len(rows) else "" for each in shown],
        "speed-up": [_range([f"{x:.2f}x" for x in sorted(r.speedup for r in each if r.speedup)]) for each in shown],
        "bits": [_outcome(each) for each in shown],
        "engine": [each[0].engine for each in shown],
    }
    return table_of(columns, ["paths", "bits", "engine"], more(len(folded), limit))


def _range(ordered: Sequence[str]) -> str:
    return "..".join(dict.fromkeys([*ordered[:1], *ordered[-1:]]))


def _outcome(rows: Sequence[Bits]) -> str:
    if rows[0].identical is None:
        return "not compared"
    ulps = max(row.max_ulps or 0 for row in rows)
    return "identical" if rows[0].identical else f"up to {ulps:,} ULP" if ulps else "differ"


def _changes(bands: Sequence[Band]) -> list[str]:
    """The two paths where each band has just those, and otherwise their families."""
    simple = all(_distinct_paths(band) == 1 for band in bands)
    names = []
    for band in bands:
        old, new = band.costliest.before.path.family, band.costliest.after.path.family
        name = paths(band) if simple else f"{old} > {new}" if old != new else f"{old}, other settings"
        names.append(f"experts: {name}" if is_experts(band.costliest) else name)
    return names


def paths(band: Band) -> str:
    """The costliest pair's, and how many others there are."""
    text, others = pair_paths(band.costliest), _distinct_paths(band) - 1
    return f"{text}, {others} more" if others else text


def _distinct_paths(band: Band) -> int:
    return len({pair.routes for pair in band.pairs})


def pair_paths(pair: Pair) -> str:
    """Two paths under one name are told apart by their settings."""
    old, new = pair.before.path, pair.after.path
    if not pair.path_changed:
        return path_name(old)
    if new.family != old.family:
        return f"{path_name(old)} > {path_name(new)}"
    if new.label != old.label:
        return f"{path_name(old)} > {new.label}"
    ours, theirs = old.known(), new.known()
    settings = [f"{name} {ours[name]} > {theirs[name]}" for name in ours if theirs.get(name, ours[name]) != ours[name]]
    return f"{path_name(old)}: {', '.join(settings) or _types(pair)}"


def _types(pair: Pair) -> str:
    return " > ".join(dict.fromkeys(dtype for dtype in (pair.before.gemm.dtype, pair.after.gemm.dtype) if dtype))


def _times(bands: Sequence[Band], gpus: int) -> dict[str, list[str]]:
    return {
        "before": [ms(band.before_ns / gpus) for band in bands],
        "after": [ms(band.after_ns / gpus, band.observed) for band in bands],
        "speed-up": [_speedup(band, band.before_ns, band.after_ns) for band in bands],
    }


def _speedup(band: Band, before_ns: float, after_ns: float) -> str:
    return f"{'' if band.observed else '~'}{before_ns / after_ns:.2f}x" if after_ns else ""


def _with_quantisers(band: Band) -> str:
    """The speed-up once each side is charged the kernels that only quantise its input, if just one side has any."""
    before_ns = sum(pair.launches * pair.before.quantiser_ns / pair.before.launches for pair in band.pairs)
    after_ns = sum(pair.launches * pair.after.quantiser_ns / pair.after.launches for pair in band.pairs)
    if bool(before_ns) == bool(after_ns):
        return ""
    return _speedup(band, band.before_ns + before_ns, band.after_ns + after_ns)
