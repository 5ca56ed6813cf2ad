// What the explorer's charts share. Each takes the rows that pass the filters, and says how much of their time it draws.

const INK = {bad: "#c5303a", unsure: "#e0a030", needed: "#3b6fb6", unknown: "#b8bfcc", grid: "#e8ebf0"};
const PHASE_INK = {prefill: "#3b6fb6", decode: "#1b9e8f", "": "#8a94a6"};
const DECADE_PX = 280; // of the window, for a decade that has 2 and 5 labelled too
const SUBTITLE_CHARACTER_PX = 7;

/** Plotly reads tags in any text. */
const label = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const lines = texts => texts.filter(Boolean).map(label).join("<br>");
const linearAxis = title => ({title: {text: title}, gridcolor: INK.grid, zeroline: false, automargin: true});

/** Without a format, Plotly labels 2,000 as 2. Left to choose its ticks, it can crowd nine labels into each decade. */
function logAxis(title, values) {
  const decades = Math.log10(Math.max(...values) / Math.min(...values));
  const roomy = decades * DECADE_PX < window.innerWidth;
  const ticks = decades < 1 ? {} : {dtick: roomy ? "D2" : 1};
  return {...linearAxis(title), type: "log", tickformat: ",~r", ...ticks};
}

function figures(total) {
  const hasExperts = total.rows.some(row => row.experts); // which of them were read is not in the trace
  const launches = count(total.launches, "launch", "launches");
  return [
    `${launches} of ${duration(total.ns / total.launches)}: ${duration(total.ns)} (observed)`,
    rate(total, "tflops") && `${figure(rate(total, "tflops"))} TFLOP/s (observed)`,
    rate(total, "gb_per_s") && `${figure(rate(total, "gb_per_s"))} GB/s (${hasExperts ? "estimated" : "observed"})`,
    rate(total, "reach") && `${share(rate(total, "reach"))} of reach (estimated)`,
    total.spare_ns && `${rough(total.spare)} of headroom (estimated)`,
  ];
}

/** Plotly does not wrap a subtitle. */
function wrapped(text, widthPx) {
  const characters = Math.max(Math.floor(widthPx / SUBTITLE_CHARACTER_PX), 20);
  return text.match(new RegExp(`\\S.{0,${characters}}(?=\\s|$)|\\S+`, "g"));
}

/** Draws the chart, or else says why there is nothing to draw. The subtitle is part of a saved picture. */
function plot(id, view, {title, traces, drawnNs, leftOut = "", hint, layout}) {
  const holder = document.getElementById(id);
  for (const old of holder.querySelectorAll(".js-plotly-plot")) Plotly.purge(old);
  if (!traces.length) {
    holder.replaceChildren(
      element(
        "p",
        `${title}: nothing to draw. ${view.rows.length ? leftOut : "No launch passes the filters."}`,
        "note",
      ),
    );
    return null;
  }
  const covers = `Draws ${duration(drawnNs)}, ${share(drawnNs, WHOLE.ns)} of GEMM time. ${drawnNs < view.ns ? leftOut : ""}`;
  const subtitle = [view.subject, covers.trim()].flatMap(text => wrapped(text, holder.clientWidth));
  const legendPx = layout.legend?.orientation === "h" ? 25 : 0;
  const defaults = {
    title: {
      text: `<b>${title}</b>`,
      font: {size: 16},
      x: 0,
      y: 1,
      yanchor: "top",
      pad: {t: 20},
      subtitle: {text: lines(subtitle), font: {size: 12, color: "#667085"}},
    },
    font: {family: "system-ui, sans-serif", color: "#1c2430"},
    margin: {t: 58 + 16 * subtitle.length + legendPx, b: 45, l: 60, r: 20},
    hovermode: "closest",
    hoverlabel: {align: "left", bgcolor: "white", font: {color: "#1c2430"}},
    showlegend: true,
    height: 460,
  };
  const chart = element("div");
  holder.replaceChildren(chart, element("figcaption", hint, "note"));
  Plotly.newPlot(chart, traces, {...defaults, ...layout}, PLOT_CONFIG);
  return chart;
}
