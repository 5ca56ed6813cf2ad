// The explorer's filters, totals and table.

const FILTERS = document.getElementById("filters");
const VIEWS = document.getElementById("views");
const FILTER_KEYS = ["rank", "phase", "site", "path"];
const ROWS_AT_ONCE = 25;

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), {textContent: text, className});
}

const sizeColumn = axis => ({
  title: axis.toUpperCase(),
  text: total => sizes(total, axis),
  order: total => total[`${axis}_max`],
});
const rateColumn = (title, name, format) => ({
  title,
  text: total => format(rate(total, name)),
  order: total => rate(total, name) ?? -1,
});
const wordColumn = (title, text) => ({title, text, order: text, words: true});

/** `ofShape` is what a column shows for one of a row's shapes, where that differs. */
const COLUMNS = [
  {...wordColumn("site", total => total.site || "?"), ofShape: pooled},
  {...wordColumn("phase", total => total.phase), ofShape: () => ""},
  {...wordColumn("path", total => total.path), ofShape: () => ""},
  {
    ...wordColumn("type", total =>
      [total.dtype, total.batch > 1 && `x${total.batch}`, total.experts && `E=${total.experts}`]
        .filter(Boolean)
        .join(" "),
    ),
    ofShape: () => "",
  },
  ...AXES.map(sizeColumn),
  {title: "launches", text: total => WHOLE_NUMBER.format(total.launches), order: total => total.launches},
  {title: "ms", text: total => figure(total.ns / 1e6), order: total => total.ns},
  {title: "us each", text: total => figure(total.ns / total.launches / 1e3), order: total => total.ns / total.launches},
  rateColumn("TFLOP/s", "tflops", figure),
  rateColumn("GB/s", "gb_per_s", figure),
  {...rateColumn("reach", "reach", value => share(value)), bar: true},
  {title: "headroom", text: total => (total.spare_ns ? rough(total.spare) : ""), order: total => total.spare},
  {...wordColumn("flag", total => total.flag), ofShape: () => "", className: "flag"},
  wordColumn("rank", total => (DATA.ranks.length > 1 ? ranksOf(total) : "")),
].filter((column, index) => index === 0 || ROWS.some(row => column.text({...row, rows: [row]})));

const table = {column: COLUMNS.find(column => column.title === "ms"), sign: -1, rows: ROWS_AT_ONCE};

function tableRow(total, textOf) {
  const row = element("tr", "", tone(total));
  for (const column of COLUMNS) {
    const cell = row.appendChild(
      element("td", textOf(column), `${column.words ? "l" : "r"} ${column.className ?? ""}`),
    );
    if (column.bar && rate(total, "reach")) {
      cell.classList.add("bar");
      cell.style.setProperty("--share", `${100 * rate(total, "reach")}%`);
    }
  }
  return row;
}

/** Single shapes come before pools, so that the costliest shape is the first. */
function appendShapes(body, shapes) {
  for (const shape of shapes.slice(0, ROWS_AT_ONCE)) {
    body.appendChild(tableRow(shape, column => (column.ofShape ?? column.text)(shape))).classList.add("detail");
  }
  const rest = shapes.slice(ROWS_AT_ONCE);
  if (!rest.length) return;
  const more = body.appendChild(element("tr", "", "detail"));
  const cell = Object.assign(more.insertCell(), {colSpan: COLUMNS.length});
  cell.appendChild(element("button", `Show more: ${count(rest.length, "row")}, ${duration(totalNs(rest))}`)).onclick =
    () => {
      more.remove();
      appendShapes(body, rest);
    };
}

function openableRow(total) {
  const body = element("tbody");
  const row = body.appendChild(tableRow(total, column => column.text(total)));
  row.ariaExpanded = "false";
  onPress(row, () => {
    const open = row.ariaExpanded === "false";
    row.ariaExpanded = String(open);
    while (row.nextSibling) row.nextSibling.remove();
    if (open)
      appendShapes(
        body,
        sumBy(total.rows, shapeKey).sort((a, b) => (a.shapes > 1) - (b.shapes > 1)),
      );
  });
  return body;
}

function drawTable(view) {
  const {column: sorted, sign} = table;
  const head = element("thead");
  const foot = element("tfoot");
  const headers = head.insertRow();
  for (const column of COLUMNS) {
    const header = headers.appendChild(element("th", column.title, column.words ? "l" : "r"));
    header.scope = "col";
    if (column === sorted) header.ariaSort = sign > 0 ? "ascending" : "descending";
    onPress(header, () => {
      Object.assign(table, {column, sign: column === sorted ? -sign : column.words ? 1 : -1});
      drawTable(view);
    });
  }
  const keyed = sumBy(view.rows, rowKey).map(total => ({total, key: sorted.order(total)}));
  const totals = keyed.sort((a, b) => sign * ((a.key > b.key) - (a.key < b.key))).map(each => each.total);
  if (totals.length) {
    const all = {...sum(view.rows), flag: ""};
    const summed = column => !column.words && !"MNK".includes(column.title);
    foot.append(tableRow(all, column => (column === COLUMNS[0] ? "total" : summed(column) ? column.text(all) : "")));
  }
  document.getElementById("shapes").replaceChildren(head, ...totals.slice(0, table.rows).map(openableRow), foot);
  const more = document.getElementById("more-rows");
  const rest = totals.slice(table.rows);
  more.hidden = !rest.length;
  more.textContent = `Show more: ${count(rest.length, "row")}, ${duration(totalNs(rest))}`;
  more.onclick = () => {
    table.rows *= 4;
    drawTable(view);
  };
}

function drawTotals(view) {
  const all = sum(view.rows);
  const over = (name, kind) =>
    all[`${name}_ns`] < all.ns ? `${kind}, for ${share(all[`${name}_ns`], all.ns)} of it` : kind;
  const rated = (title, name, text, kind) =>
    text ? [title, text, over(name, kind)] : [title, "?", `known for ${share(all[`${name}_ns`], all.ns)} of it`];
  const cards = [
    ["GEMM time", duration(all.ns), `observed, ${share(all.ns, WHOLE.ns)} of all`],
    [
      "Launches",
      WHOLE_NUMBER.format(all.launches),
      all.launches ? `${duration(all.ns / all.launches)} each, observed` : "",
    ],
    rated("TFLOP/s", "tflops", figure(rate(all, "tflops")), "observed"),
    rated(
      "GB/s",
      "gb_per_s",
      figure(rate(all, "gb_per_s")),
      view.rows.some(row => row.experts) ? "estimated" : "observed",
    ),
    rated("Share of reach", "reach", share(rate(all, "reach")), "estimated"),
    rated("Headroom", "spare", all.spare_ns ? rough(all.spare) : "", "estimated"),
  ];
  document.getElementById("totals").replaceChildren(
    ...cards.map(([title, value, note]) => {
      const card = element("div");
      card.append(element("dt", title), element("dd", value));
      card.lastChild.append(element("small", note));
      return card;
    }),
  );
}

/** The subject of a chart, with the filters that narrow it. */
function limited(subject, filters, flagged) {
  const chosen = Object.entries(filters).filter(([, value]) => value !== undefined);
  const limits = chosen.map(([key, value]) => `${key} ${value || "unknown"}`);
  if (flagged) limits.push("flagged launches");
  return limits.length ? `${subject}. Only ${limits.join(", ")}.` : subject;
}

/** The rows that pass the filters, and the choices of what to draw. */
function currentView() {
  const chosen = FILTER_KEYS.filter(key => FILTERS[key].selectedIndex > 0);
  const filters = Object.fromEntries(chosen.map(key => [key, FILTERS[key].value]));
  const flagged = FILTERS.flagged.checked;
  const colour = VIEWS.colour.value;
  const rows = ROWS.filter(row => chosen.every(key => row[key] === filters[key]) && (row.flag || !flagged));
  return {
    rows,
    filters,
    colour,
    measure: VIEWS.measure.value,
    ns: totalNs(rows),
    shapes: sumBy(rows, row => (colour === "rank" ? row.rank + shapeKey(row) : shapeKey(row))),
    gpus: new Set(DATA.ranks.filter(rank => [undefined, rank.name].includes(filters.rank)).map(rank => rank.gpu)),
    subject: limited(DATA.subject, filters, flagged),
  };
}

function draw() {
  const view = currentView();
  drawTotals(view);
  drawTable(view);
  if (DATA.sites.length) plotLayer(view);
  plotAgainstM(view);
  plotRoofline(view);
  plotTotals("paths", "path", view, MAX_BARS);
  if (DATA.ranks.length > 1) plotTotals("ranks", "rank", view, Infinity);
  plotSteps(view);
}

function setFilter(key, value) {
  FILTERS[key].selectedIndex = [...FILTERS[key].options].findLastIndex(option => option.value === value);
  draw();
}

function start() {
  for (const key of FILTER_KEYS) {
    const totals = sumBy(ROWS, row => row[key]);
    if (key === "rank") totals.sort((a, b) => a.rank.localeCompare(b.rank, "en", {numeric: true}));
    const options = totals.map(
      total => new Option(`${total[key] || "unknown"} (${share(total.ns, WHOLE.ns)})`, total[key]),
    );
    FILTERS[key].append(new Option("all", ""), ...options);
    FILTERS[key].parentNode.hidden = totals.length < 2;
  }
  FILTERS.flagged.parentNode.hidden = !ROWS.some(row => row.flag);
  VIEWS.colour.append(...Object.keys(COLOURINGS).map(name => new Option(name, name)));
  VIEWS.measure.append(...Object.keys(MEASURES).map(name => new Option(name.toLowerCase(), name)));
  VIEWS.measure.value = 2 * WHOLE.tflops_ns > WHOLE.ns ? "Throughput" : "Time a launch";
  FILTERS.onchange = VIEWS.onchange = draw;
  FILTERS.onreset = () => setTimeout(draw); // the form is cleared only after this event
  draw();
}

start();
