// The explorer's charts. Each takes the rows that pass the filters, and says how much of their time it draws.

const MAX_POINTS = 3000;  // more than this makes an SVG chart slow to redraw
const MAX_BARS = 16;
const MAX_WEIGHTS = 40;
const INK = {bad: "#c5303a", unsure: "#e0a030", needed: "#3b6fb6", unknown: "#b8bfcc", grid: "#e8ebf0"};
const PHASE_INK = {prefill: "#3b6fb6", decode: "#1b9e8f", "": "#8a94a6"};
// Red and amber are left out, since they mark what is flagged.
const PALETTE = [
  "#3b6fb6", "#1b9e8f", "#7d55b5", "#6aa534", "#d36bb0", "#33b1e0", "#8c6444", "#1c3a6b", "#a3a233", "#14603f",
  "#a79be0", "#6b2d6b",
];
const SYMBOLS = ["circle", "square", "triangle-up", "triangle-down", "pentagon", "hexagram"];

/** Plotly reads tags in any text. */
const label = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = texts => texts.filter(Boolean).map(label).join("<br>");
const linearAxis = title => ({title: {text: title}, gridcolor: INK.grid, zeroline: false, automargin: true});
const logAxis = title => ({...linearAxis(title), type: "log", tickformat: ",~r"});
const namesAxis = names => ({type: "category", categoryarray: names, autorange: "reversed", automargin: true, ticksuffix: " "});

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
  "Throughput": {axis: linearAxis("TFLOP/s (observed)"), of: total => rate(total, "tflops")},
  "Bandwidth": {axis: linearAxis("GB/s (observed)"), of: total => rate(total, "gb_per_s")},
  "Share of reach": {axis: {...linearAxis("of reachable speed (estimated)"), tickformat: ".0%"}, of: total => rate(total, "reach")},
  "Time a launch": {axis: logAxis("us (observed)"), of: total => total.ns / total.launches / 1e3},
  "Weight": {axis: {...linearAxis("N x K"), type: "category"}, of: total => label(weightName(total))},
};

function figures(total) {
  const rates = [[figure(rate(total, "tflops")), "TFLOP/s"], [figure(rate(total, "gb_per_s")), "GB/s"]];
  const known = rates.filter(([value]) => value).map(pair => pair.join(" ")).join(", ");
  return [
    `${count(total.launches, "launch", "launches")} of ${duration(total.ns / total.launches)}: ${duration(total.ns)} (observed)`,
    known && `${known} (observed)`,
    total.reach_ns && `${share(rate(total, "reach"))} of reach (estimated)`,
    total.spare_ns && `${rough(total.spare)} of headroom (estimated)`,
  ];
}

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

/** Draws the chart, or else says why there is nothing to draw. */
function plot(id, view, {title, traces, drawnNs, leftOut = "", hint = "", layout}) {
  const holder = document.getElementById(id);
  for (const old of holder.children) Plotly.purge(old);
  if (!traces.length) {
    holder.replaceChildren(element("p", `${title}: nothing to draw. ${view.rows.length ? leftOut : ""}`, "note"));
    return null;
  }
  const covers = `Draws ${duration(drawnNs)}, ${share(drawnNs, WHOLE.ns)} of GEMM time.`;
  const notes = [view.subject, [covers, drawnNs < view.ns && leftOut, hint].filter(Boolean).join(" ")];
  const chart = element("div");
  holder.replaceChildren(chart);
  Plotly.newPlot(chart, traces, {
    title: {
      text: `<b>${title}</b>`, font: {size: 16}, x: 0, y: 1, yanchor: "top", pad: {t: 20},
      subtitle: {text: lines(notes), font: {size: 12, color: "#667085"}},
    },
    font: {family: "system-ui, sans-serif", color: "#1c2430"},
    margin: {t: 90, b: 45, l: 60, r: 20},
    hovermode: "closest",
    hoverlabel: {align: "left", bgcolor: "white", font: {color: "#1c2430"}},
    showlegend: true,
    height: 460,
    ...layout,
  }, PLOT_CONFIG);
  return chart;
}

/** The parts of a bar, which add up to its time. */
const BAR_PARTS = [
  {name: "needed", color: INK.needed, ns: row => row.spare_ns - row.spare},
  {name: "headroom: a rule is violated", color: INK.bad, ns: row => tone(row) === "bad" ? row.spare : 0},
  {name: "headroom: warning or suspect", color: INK.unsure, ns: row => tone(row) === "unsure" ? row.spare : 0},
  {name: "headroom: no known cause", color: "#a9c4ea", ns: row => row.flag ? 0 : row.spare},
  {name: "flagged, no estimate", color: "#d9a3a8", ns: row => row.flag ? row.ns - row.spare_ns : 0},
  {name: "no estimate", color: INK.unknown, ns: row => row.flag ? 0 : row.ns - row.spare_ns},
];

/** One bar for each total, named by its `name`. */
function bars(totals, xaxis = "x", inLegend = new Set()) {
  const common = {type: "bar", orientation: "h", xaxis, y: totals.map(total => label(total.name))};
  const hovertext = totals.map(total => lines([total.name, ...figures(total)]));
  const traces = [];
  for (const [legendrank, part] of BAR_PARTS.entries()) {
    const x = totals.map(total => total.rows.reduce((ns, row) => ns + part.ns(row), 0) / 1e6);
    if (!x.some(Boolean)) continue;
    const legend = {name: part.name, legendgroup: part.name, legendrank, showlegend: !inLegend.has(part.name)};
    traces.push({...common, ...legend, x, hovertext, hoverinfo: "text", marker: {color: part.color}});
    inLegend.add(part.name);
  }
  const text = totals.map(total => ` ${duration(total.ns)}${total.reach_ns ? `, ${share(rate(total, "reach"))} of reach` : ""}`);
  const ends = {x: totals.map(total => total.ns / 1e6), text: text.map(label), textposition: "middle right"};
  return [...traces, {...common, ...ends, type: "scatter", mode: "text", hoverinfo: "skip", showlegend: false, cliponaxis: false}];
}

/** Leaves room for the text at a bar's end. */
const barAxis = (title, totals, room) => ({...linearAxis(title), range: [0, room * Math.max(...totals.map(t => t.ns)) / 1e6]});

function barLayout(names) {
  return {
    barmode: "stack",
    height: 185 + 26 * names.length,
    margin: {t: 115, b: 45, l: 60, r: 20},
    yaxis: namesAxis(names.map(label)),
    legend: {orientation: "h", traceorder: "normal", x: 0, y: 1, yanchor: "bottom"},
  };
}

function filterOnClick(chart, key, totals) {
  chart?.on("plotly_click", event => {
    const total = totals.find(each => label(each.name) === event.points[0].y);
    if (total?.[key] && !total.mixed) setTimeout(() => setFilter(key, total[key]));
  });
}

/** The costliest, and one bar for all the rest. */
function withRest(totals, noun, limit) {
  if (totals.length <= limit) return totals;
  const rest = totals.slice(limit - 1);
  return [...totals.slice(0, limit - 1), {...sum(rest.flatMap(t => t.rows)), name: count(rest.length, `other ${noun}`), mixed: true}];
}

function plotLayer(view) {
  const named = rows => sumBy(rows, row => row.site).map(total => ({...total, name: total.site || "no site"}));
  const costliest = new Set(named(view.rows).slice(0, MAX_WEIGHTS).map(total => total.name));
  const rows = view.rows.map(row => costliest.has(row.site || "no site") ? row : {...row, site: "other sites"});
  const names = [...new Set([...DATA.sites, ...named(rows).map(total => total.name)])];
  const phases = Object.keys(PHASE_INK).filter(phase => rows.some(row => row.phase === phase));
  const layout = barLayout(names.filter(name => rows.some(row => (row.site || "no site") === name)));
  const inLegend = new Set();
  const traces = phases.flatMap((phase, index) => {
    const totals = named(rows.filter(row => row.phase === phase)), number = index ? index + 1 : "";
    const title = phase || (phases.length > 1 ? "other" : "all steps");
    const domain = [index / phases.length, (index + 0.94) / phases.length];
    layout[`xaxis${number}`] = {...barAxis(`<b>${title}</b>, ms`, totals, 1 + 0.25 * phases.length), domain};
    return bars(totals, `x${number}`, inLegend);
  });
  const hint = "Times are observed; reach and headroom are estimated. Click a bar to filter.";
  const chart = plot("layer", view, {title: "The layer, site by site", traces, drawnNs: view.ns, hint, layout});
  filterOnClick(chart, "site", named(view.rows));
}

function plotTotals(id, key, view, limit) {
  const totals = withRest(sumBy(view.rows, row => row[key]).map(total => ({...total, name: total[key]})), key, limit);
  const layout = {...barLayout(totals.map(total => total.name)), xaxis: barAxis("ms", totals, 1.3)};
  const hint = "Times are observed; reach and headroom are estimated. Click a bar to filter.";
  const traces = totals.length ? bars(totals) : [];
  filterOnClick(plot(id, view, {title: `GEMM time by ${key}`, traces, drawnNs: view.ns, hint, layout}), key, totals);
}

/** A trace for each colour. A marker's area follows its time, and a flagged one has a ring. */
function markers(totals, view, place) {
  const {nameOf, styleOf} = COLOURINGS[view.colour], largestNs = Math.max(...totals.map(total => total.ns), 1);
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
      line: {color: points.map(point => INK[tone(point)] ?? "white"), width: points.map(point => point.flag ? 1.5 : 0.5)},
    },
    ...place(points),
  }));
}

const MARKER_HINT = "Larger markers took more time; a ring is flagged.";
const MARKER_LEGEND = {font: {size: 11}};
const tooMany = totals => totals.length > MAX_POINTS ? ` Only the ${count(MAX_POINTS, "costliest point")} are drawn; filter for more.` : "";

function plotAgainstM(view) {
  const measure = MEASURES[view.measure], byWeight = view.measure === "Weight";
  const weights = new Set(sumBy(view.shapes, weightName).slice(0, MAX_WEIGHTS).map(weightName));
  const known = view.shapes.filter(total => total.m_max < Infinity && measure.of(total));
  const drawn = known.filter(total => !byWeight || weights.has(weightName(total))).slice(0, MAX_POINTS);
  const ranged = points => points.some(point => point.m_min < point.m_max);
  const traces = markers(drawn, view, points => ({
    x: points.map(point => point.m_max),
    y: points.map(measure.of),
    error_x: {
      visible: ranged(points), symmetric: false, thickness: 1, width: 0, color: INK.unknown,
      array: points.map(() => 0), arrayminus: points.map(point => point.m_max - point.m_min),
    },
  }));
  const lacks = {"Time a launch": "M", "Weight": `M, or is not among the ${MAX_WEIGHTS} costliest weights`};
  plot("against-m", view, {
    title: `${view.measure} against M`,
    traces,
    drawnNs: totalNs(drawn),
    leftOut: `The rest has no known ${lacks[view.measure] ?? "rate"}.${tooMany(known)}`,
    hint: MARKER_HINT + (ranged(drawn) ? " A line spans a range of M." : ""),
    layout: {
      xaxis: logAxis("M (rows multiplied)"),
      yaxis: {...measure.axis, rangemode: "tozero"},
      legend: MARKER_LEGEND,
      height: byWeight ? Math.max(460, 150 + 22 * weights.size) : 460,
    },
  });
}

function plotRoofline(view) {
  const intensity = total => 1e3 * rate(total, "tflops") / rate(total, "gb_per_s");
  const known = view.shapes.filter(total => total.tflops && total.gb_per_s), drawn = known.slice(0, MAX_POINTS);
  const traces = markers(drawn, view, points => ({x: points.map(intensity), y: points.map(p => rate(p, "tflops"))}));
  const roofs = drawn.length ? DATA.roofs.filter(roof => view.gpus.has(roof.gpu)) : [];
  for (const [index, roof] of roofs.entries()) {
    const ridge = 1e3 * roof.tflops / roof.gb_per_s;
    const x = [Math.min(ridge, ...drawn.map(intensity)) / 1.5, ridge, Math.max(ridge, ...drawn.map(intensity)) * 1.5];
    traces.push({
      type: "scatter", mode: "lines", name: label(`${roof.name}, data sheet`), legendrank: 0, hoverinfo: "text",
      hovertext: label(`${roof.name}: ${figure(roof.tflops)} TFLOP/s, ${figure(roof.gb_per_s)} GB/s`),
      x, y: x.map(each => Math.min(roof.tflops, each * roof.gb_per_s / 1e3)),
      line: {color: "#1c2430", width: 1.2, dash: ["solid", "dash", "dot", "dashdot"][index % 4]},
    });
  }
  plot("roofline", view, {
    title: "Roofline",
    traces,
    drawnNs: totalNs(drawn),
    leftOut: `The rest has no known shape or type.${tooMany(known)}`,
    hint: MARKER_HINT,
    layout: {xaxis: logAxis("FLOPs a byte"), yaxis: logAxis("TFLOP/s (observed)"), legend: MARKER_LEGEND},
  });
}

function stepHover(point) {
  const tokens = point.tokens_min === point.tokens_max ? point.tokens_max : `${point.tokens_min || "?"}..${point.tokens_max}`;
  return lines([
    [point.phase, point.steps > 1 && `mean of ${count(point.steps, "step")}`, `${tokens || "?"} tokens`].filter(Boolean).join(", "),
    `GEMMs ${duration(point.ns / point.steps)}, all kernels ${duration(point.kernel_ns / point.steps)} (observed)`,
    point.steps > 1 && `The longest step's GEMMs: ${duration(point.longest_ns)}`,
    DATA.ranks.length > 1 && point.rank,
  ]);
}

/** A step holds every site and path, so only the filters on rank and phase apply. */
function plotSteps(view) {
  const passes = point => ["rank", "phase"].every(key => [undefined, point[key]].includes(view.filters[key]));
  const points = DATA.steps.filter(point => point.ns && passes(point));
  const traces = Object.entries(PHASE_INK).flatMap(([phase, color]) => {
    const own = points.filter(point => point.phase === phase);
    const common = {type: "scatter", mode: "markers", hoverinfo: "text", hovertext: own.map(stepHover), x: own.map(p => p.start_ns / 1e6)};
    const longest = {symmetric: false, thickness: 0.5, width: 0, color, array: own.map(p => (p.longest_ns - p.ns / p.steps) / 1e6)};
    const name = phase || "step";
    return own.length ? [
      {...common, name: `${name}, GEMMs`, y: own.map(p => p.ns / p.steps / 1e6), marker: {color, size: 6}, error_y: longest},
      {...common, name: `${name}, all kernels`, y: own.map(p => p.kernel_ns / p.steps / 1e6), marker: {color, size: 6, symbol: "circle-open", opacity: 0.5}},
    ] : [];
  });
  const binned = points.some(point => point.steps > 1) ? "A marker is the mean of nearby steps, and its line reaches their longest. " : "";
  plot("steps", view, {
    title: "Steps over time",
    traces,
    drawnNs: totalNs(points),
    leftOut: DATA.steps.length ? "The rest lies outside any step." : "The trace shows no repeated steps.",
    hint: `${binned}Only the filters on rank and phase apply.`,
    layout: {xaxis: linearAxis("ms since the rank's first step"), yaxis: logAxis("ms a step (observed)"), height: 380},
  });
}
