// The explorer's charts with a marker for each shape.

const MAX_POINTS = 3000; // more than this makes an SVG chart slow to redraw
const MAX_WEIGHTS = 40;
// Red and amber are left out, since they mark what is flagged.
const PALETTE = [
  "#3b6fb6",
  "#1b9e8f",
  "#7d55b5",
  "#6aa534",
  "#d36bb0",
  "#33b1e0",
  "#8c6444",
  "#1c3a6b",
  "#a3a233",
  "#14603f",
  "#a79be0",
  "#6b2d6b",
];
const SYMBOLS = ["circle", "square", "triangle-up", "triangle-down", "pentagon", "hexagram"];

/** A name keeps its colour and symbol whatever the filters are. */
function styles(key) {
  const names = sumBy(ROWS, row => row[key]).map(total => total[key]);
  const style = index => ({
    color: PALETTE[index % PALETTE.length],
    symbol: SYMBOLS[Math.floor(index / PALETTE.length) % SYMBOLS.length],
  });
  const byName = new Map(names.map((name, index) => [name, style(index)]));
  return {nameOf: row => row[key] || "unknown", styleOf: row => byName.get(row[key])};
}

const COLOURINGS = {
  path: styles("path"),
  verdict: {nameOf: row => row.flag || "not flagged", styleOf: row => ({color: INK[tone(row)] ?? INK.needed})},
  phase: {nameOf: row => row.phase || "unknown", styleOf: row => ({color: PHASE_INK[row.phase]})},
  site: styles("site"),
  rank: styles("rank"),
};

const weightName = row => `${row.site} ${row.n || "?"} x ${row.k || "?"}`.trim();
const MEASURES = {
  Throughput: {axis: () => linearAxis("TFLOP/s (observed)"), needs: "shape", of: total => rate(total, "tflops")},
  Bandwidth: {axis: () => linearAxis("GB/s (observed)"), needs: "shape or type", of: total => rate(total, "gb_per_s")},
  "Share of reach": {
    axis: () => ({...linearAxis("of reachable speed (estimated)"), tickformat: ".0%"}),
    needs: "reach",
    of: total => rate(total, "reach"),
  },
  "Time a launch": {
    axis: values => logAxis("us (observed)", values),
    needs: "M",
    of: total => total.ns / total.launches / 1e3,
  },
  Weight: {axis: () => ({...linearAxis("N x K"), type: "category"}), needs: "M", of: total => label(weightName(total))},
};

function shapeHover(total) {
  return lines([
    total.path,
    [total.site, total.phase, total.dtype, pooled(total)].filter(Boolean).join(", "),
    `M ${sizes(total, "m")}, N ${sizes(total, "n")}, K ${sizes(total, "k")}`,
    ...figures(total),
    DATA.ranks.length > 1 && ranksOf(total),
    total.flag && `Flagged: ${total.flag}`,
  ]);
}

/** A trace for each colour. A marker's area follows its time, and a flagged one has a ring. */
function markers(totals, view, place) {
  const {nameOf, styleOf} = COLOURINGS[view.colour];
  const largestNs = Math.max(...totals.map(total => total.ns), 1);
  return sumBy(totals, nameOf).map(({rows: points}) => ({
    type: "scatter",
    mode: "markers",
    name: label(nameOf(points[0])),
    hoverinfo: "text",
    hovertext: points.map(shapeHover),
    marker: {
      ...styleOf(points[0]),
      opacity: 0.8,
      size: points.map(point => 6 + 10 * Math.sqrt(point.ns / largestNs)),
      line: {
        color: points.map(point => INK[tone(point)] ?? "white"),
        width: points.map(point => (point.flag ? 1.5 : 0.5)),
      },
    },
    ...place(points),
  }));
}

const MARKER_HINT = "Larger markers took more time; a ring is flagged.";
const MARKER_LEGEND = {font: {size: 11}};

/** Why some of the view's shapes are not drawn. */
function leftOut(view, known, drawn, lacking) {
  const reasons = [];
  if (known.length < view.shapes.length)
    reasons.push(`${share(view.ns - totalNs(known), WHOLE.ns)} has no known ${lacking}.`);
  if (drawn.length < known.length)
    reasons.push(`Only the ${count(drawn.length, "costliest point")} fit; filter for more.`);
  return reasons.join(" ");
}

function plotAgainstM(view) {
  const measure = MEASURES[view.measure];
  const byWeight = view.measure === "Weight";
  const weights = new Set(sumBy(view.shapes, weightName).slice(0, MAX_WEIGHTS).map(weightName));
  const known = view.shapes.filter(total => total.m_max < Infinity && measure.of(total));
  const drawn = known.filter(total => !byWeight || weights.has(weightName(total))).slice(0, MAX_POINTS);
  const ranged = points => points.some(point => point.m_min < point.m_max);
  const traces = markers(drawn, view, points => ({
    x: points.map(point => point.m_max),
    y: points.map(measure.of),
    error_x: {
      visible: ranged(points),
      symmetric: false,
      thickness: 1,
      width: 0,
      color: "#8a94a666",
      array: points.map(() => 0),
      arrayminus: points.map(point => point.m_max - point.m_min),
    },
  }));
  plot("against-m", view, {
    title: `${view.measure} against M`,
    traces,
    drawnNs: totalNs(drawn),
    leftOut: leftOut(view, known, drawn, measure.needs),
    hint: MARKER_HINT + (ranged(drawn) ? " A line spans a range of M." : ""),
    layout: {
      xaxis: logAxis(
        "M (rows multiplied)",
        drawn.flatMap(point => [point.m_min, point.m_max]),
      ),
      yaxis: {...measure.axis(drawn.map(measure.of)), rangemode: "tozero"},
      legend: MARKER_LEGEND,
      height: byWeight ? Math.max(460, 150 + 22 * weights.size) : 460,
    },
  });
}

function plotRoofline(view) {
  const intensity = total => (1e3 * rate(total, "tflops")) / rate(total, "gb_per_s");
  const known = view.shapes.filter(total => rate(total, "tflops") && rate(total, "gb_per_s"));
  const drawn = known.slice(0, MAX_POINTS);
  const traces = markers(drawn, view, points => ({x: points.map(intensity), y: points.map(p => rate(p, "tflops"))}));
  const roofs = drawn.length ? DATA.roofs.filter(roof => view.gpus.has(roof.gpu)) : [];
  for (const [index, roof] of roofs.entries()) {
    const ridge = (1e3 * roof.tflops) / roof.gb_per_s;
    const x = [Math.min(ridge, ...drawn.map(intensity)) / 1.5, ridge, Math.max(ridge, ...drawn.map(intensity)) * 1.5];
    traces.push({
      type: "scatter",
      mode: "lines",
      name: label(`${roof.name}, data sheet`),
      legendrank: 0,
      hoverinfo: "text",
      hovertext: label(`${roof.name}: ${figure(roof.tflops)} TFLOP/s, ${figure(roof.gb_per_s)} GB/s`),
      x,
      y: x.map(each => Math.min(roof.tflops, (each * roof.gb_per_s) / 1e3)),
      line: {color: "#1c2430", width: 1.2, dash: ["solid", "dash", "dot", "dashdot"][index % 4]},
    });
  }
  plot("roofline", view, {
    title: "Roofline",
    traces,
    drawnNs: totalNs(drawn),
    leftOut: leftOut(view, known, drawn, "shape or type"),
    hint: MARKER_HINT,
    layout: {
      xaxis: logAxis(
        "FLOPs a byte",
        traces.flatMap(trace => trace.x),
      ),
      yaxis: logAxis(
        "TFLOP/s (observed)",
        traces.flatMap(trace => trace.y),
      ),
      legend: MARKER_LEGEND,
    },
  });
}
