// The explorer's bar charts: time and headroom by site, by path and by rank.

const MAX_BARS = 16;
const MAX_SITES = 40;
const NAMES_PX = 200;
const END_TEXT_PX = 160;
const BAR_HINT = "Times are observed; reach and headroom are estimated. Click a bar to filter.";

const namesAxis = names => ({
  type: "category",
  categoryarray: names,
  range: [names.length - 0.5, -0.5],
  dtick: 1,
  automargin: true,
  ticksuffix: " ",
});

/** The parts of a bar, which add up to its time. */
const BAR_PARTS = [
  {name: "needed", color: INK.needed, ns: row => row.spare_ns - row.spare},
  {name: "headroom: a rule is violated", color: INK.bad, ns: row => (tone(row) === "bad" ? row.spare : 0)},
  {name: "headroom: warning or suspect", color: INK.unsure, ns: row => (tone(row) === "unsure" ? row.spare : 0)},
  {name: "headroom: no known cause", color: "#a9c4ea", ns: row => (row.flag ? 0 : row.spare)},
  {name: "flagged, no estimate", color: "#d9a3a8", ns: row => (row.flag ? row.ns - row.spare_ns : 0)},
  {name: "no estimate", color: INK.unknown, ns: row => (row.flag ? 0 : row.ns - row.spare_ns)},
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
  const text = totals.map(
    total => ` ${duration(total.ns)}${rate(total, "reach") ? `, ${share(rate(total, "reach"))} of reach` : ""}`,
  );
  const ends = {x: totals.map(total => total.ns / 1e6), text: text.map(label), textposition: "middle right"};
  return [
    ...traces,
    {...common, ...ends, type: "scatter", mode: "text", hoverinfo: "skip", showlegend: false, cliponaxis: false},
  ];
}

/** Leaves room for the text at the longest bar's end, on each of `panels` axes that lie side by side. */
function barAxis(title, totals, panels) {
  const panelPx = (document.getElementById("explorer").clientWidth - NAMES_PX) / panels;
  const barShare = Math.max(1 - END_TEXT_PX / panelPx, 0.2);
  return {...linearAxis(title), range: [0, Math.max(...totals.map(total => total.ns)) / 1e6 / barShare]};
}

function barLayout(names) {
  return {
    barmode: "stack",
    height: 185 + (names.length > MAX_BARS ? 15 : 26) * names.length,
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
  return [
    ...totals.slice(0, limit - 1),
    {...sum(rest.flatMap(t => t.rows)), name: count(rest.length, `other ${noun}`), mixed: true},
  ];
}

function plotLayer(view) {
  const named = rows => sumBy(rows, row => row.site).map(total => ({...total, name: total.site || "no site"}));
  const costliest = new Set(
    named(view.rows)
      .slice(0, MAX_SITES)
      .map(total => total.name),
  );
  const rows = view.rows.map(row => (costliest.has(row.site || "no site") ? row : {...row, site: "other sites"}));
  const names = [...new Set([...DATA.sites, ...named(rows).map(total => total.name)])];
  const phases = Object.keys(PHASE_INK).filter(phase => rows.some(row => row.phase === phase));
  const layout = barLayout(names.filter(name => rows.some(row => (row.site || "no site") === name)));
  const inLegend = new Set();
  const traces = phases.flatMap((phase, index) => {
    const totals = named(rows.filter(row => row.phase === phase));
    const number = index ? index + 1 : "";
    const title = phase || (phases.length > 1 ? "other" : "all steps");
    const domain = [index / phases.length, (index + 0.94) / phases.length];
    layout[`xaxis${number}`] = {...barAxis(`<b>${title}</b>, ms`, totals, phases.length), domain};
    return bars(totals, `x${number}`, inLegend);
  });
  const chart = plot("layer", view, {
    title: "The layer, site by site",
    traces,
    drawnNs: view.ns,
    hint: BAR_HINT,
    layout,
  });
  filterOnClick(chart, "site", named(view.rows));
}

function plotTotals(id, key, view, limit) {
  const totals = withRest(
    sumBy(view.rows, row => row[key]).map(total => ({...total, name: total[key]})),
    key,
    limit,
  );
  const layout = {...barLayout(totals.map(total => total.name)), xaxis: barAxis("ms", totals, 1)};
  const traces = totals.length ? bars(totals) : [];
  filterOnClick(
    plot(id, view, {title: `GEMM time by ${key}`, traces, drawnNs: view.ns, hint: BAR_HINT, layout}),
    key,
    totals,
  );
}
