// What every page has: charts, tables that sort, and rows that open.
"use strict";

const PLOT_CONFIG = {displaylogo: false, responsive: true, showSendToCloud: false, toImageButtonOptions: {scale: 2}};
const UNIT_NS = {us: 1e3, ms: 1e6, s: 1e9};

/** Runs `action` on a click, or on Enter for those who use a keyboard. */
function onPress(element, action) {
  element.tabIndex = 0;
  element.onclick = action;
  element.onkeydown = event => event.key === "Enter" && action();
}

/** The first number in a cell, in nanoseconds where it has a unit of time. A cell without one sorts first. */
function cellNumber(text) {
  const found = text.replaceAll(",", "").match(/([-+]?\d+(?:\.\d+)?)(?: (us|ms|s)\b)?/);
  return found ? Number(found[1]) * (UNIT_NS[found[2]] ?? 1) : -Number.MAX_VALUE;
}

function sortBy(header) {
  const table = header.closest("table");
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  const text = body => body.rows[0].cells[header.cellIndex].textContent;
  const byNumber = (a, b) => cellNumber(text(a)) - cellNumber(text(b));
  const byText = (a, b) => text(a).localeCompare(text(b));
  const compare = header.className === "r" ? byNumber : byText;
  table.tHead.after(...[...table.tBodies].sort((a, b) => sign * compare(a, b)));
  for (const other of header.parentNode.cells) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
}

function makeOpenable(body) {
  const [row, ...details] = body.rows;
  row.ariaExpanded = "false";
  onPress(row, () => {
    const open = row.ariaExpanded === "false";
    row.ariaExpanded = String(open);
    for (const detail of details) detail.hidden = !open;
  });
}

for (const header of document.querySelectorAll("table.sortable th")) onPress(header, () => sortBy(header));
for (const body of document.querySelectorAll("table.plain tbody")) if (body.rows.length > 1) makeOpenable(body);
for (const figure of document.querySelectorAll("figure.plotted")) {
  const {data, layout} = JSON.parse(figure.firstChild.textContent);
  Plotly.newPlot(figure.appendChild(document.createElement("div")), data, layout, PLOT_CONFIG);
}
