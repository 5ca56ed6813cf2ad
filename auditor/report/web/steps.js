// The explorer's chart of steps over time.

function stepHover(point) {
  const least = point.tokens_min || "?";
  const tokens = point.tokens_min === point.tokens_max ? least : `${least}..${point.tokens_max}`;
  return lines([
    `${point.phase || "step"}, ${tokens} tokens`,
    `GEMMs ${duration(point.ns / point.steps)}, all kernels ${duration(point.kernel_ns / point.steps)} (observed)`,
    point.steps > 1 &&
      `The mean of ${count(point.steps, "step")}; the longest has ${duration(point.longest_ns)} of GEMMs`,
    DATA.ranks.length > 1 && point.rank,
  ]);
}

/** The GEMM time and the kernel time of one phase's steps. */
function stepTraces(points) {
  const name = points[0].phase || "step";
  const color = PHASE_INK[points[0].phase];
  const x = points.map(point => point.start_ns / 1e6);
  const common = {type: "scatter", mode: "markers", hoverinfo: "text", hovertext: points.map(stepHover), x};
  const gemmMs = points.map(point => point.ns / point.steps / 1e6);
  const kernelMs = points.map(point => point.kernel_ns / point.steps / 1e6);
  const toLongestMs = points.map((point, index) => point.longest_ns / 1e6 - gemmMs[index]);
  const error_y = {symmetric: false, thickness: 0.5, width: 0, color, array: toLongestMs};
  return [
    {...common, name: `${name}, GEMMs`, y: gemmMs, marker: {color, size: 6}, error_y},
    {
      ...common,
      name: `${name}, all kernels`,
      y: kernelMs,
      marker: {color, size: 6, symbol: "circle-open", opacity: 0.6},
    },
  ];
}

/** A step holds every site and path, so only the filters on rank and phase apply. */
function plotSteps(view) {
  const passes = row => ["rank", "phase"].every(key => [undefined, row[key]].includes(view.filters[key]));
  const points = DATA.steps.filter(point => point.ns && passes(point));
  const phases = Object.keys(PHASE_INK).map(phase => points.filter(point => point.phase === phase));
  const traces = phases.filter(own => own.length).flatMap(stepTraces);
  const binned = points.some(point => point.steps > 1);
  const rows = ROWS.filter(passes);
  const subject = limited(DATA.subject, {rank: view.filters.rank, phase: view.filters.phase}, false);
  plot(
    "steps",
    {rows, subject, ns: totalNs(rows)},
    {
      title: "Steps over time",
      traces,
      drawnNs: totalNs(points),
      leftOut: DATA.steps.length ? "The rest lies outside any step." : "The trace shows no repeated steps.",
      hint:
        (binned ? "A marker is the mean of nearby steps, and its line reaches their longest. " : "") +
        "Only the filters on rank and phase apply.",
      layout: {
        xaxis: linearAxis("ms since the rank's first step"),
        yaxis: logAxis(
          "ms a step (observed)",
          traces.flatMap(trace => trace.y),
        ),
        height: 380,
      },
    },
  );
}
