// The explorer's rows, their sums, and how figures are worded. report/exploring.py writes the data.

const DATA = JSON.parse(document.getElementById("explorer-data").textContent);
const AXES = ["m", "n", "k"];
const RATES = ["tflops", "gb_per_s", "reach"];
const SUMS = ["launches", "ns", "spare", "spare_ns", ...RATES, ...RATES.map(rate => `${rate}_ns`)];

/** One shape on one rank, or a pool of cheap ones. A missing upper bound is Infinity. */
const ROWS = DATA.columns.ns.map((_, index) => {
  const row = {};
  for (const [name, column] of Object.entries(DATA.columns)) {
    row[name] = column.texts ? column.texts[column.codes[index]] : column[index];
  }
  for (const axis of AXES) row[`${axis}_max`] ||= Infinity;
  return row;
});
const WHOLE = sum(ROWS);

/** The first row's labels, with the sums of all and the bounds that hold for all. */
function sum(rows) {
  const total = {...rows[0], rows};
  for (const name of SUMS) total[name] = rows.reduce((value, row) => value + row[name], 0);
  for (const axis of AXES) {
    total[`${axis}_min`] = rows.reduce((value, row) => Math.min(value, row[`${axis}_min`]), Infinity);
    total[`${axis}_max`] = rows.reduce((value, row) => Math.max(value, row[`${axis}_max`]), 0);
  }
  return total;
}

/** A sum for each distinct key, the costliest first. */
function sumBy(rows, keyOf) {
  const members = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!members.has(key)) members.set(key, []);
    members.get(key).push(row);
  }
  return [...members.values()].map(sum).sort((a, b) => b.ns - a.ns);
}

const rowKey = row =>
  [row.phase, row.site, row.path, row.dtype, row.flag, row.n, row.k, row.batch, row.experts].join("\n");
const shapeKey = row => [rowKey(row), row.shapes > 1, ...AXES.map(axis => sizes(row, axis))].join("\n");
const totalNs = rows => rows.reduce((value, row) => value + row.ns, 0);

/** Over the time for which it is known. Null if that is less than half, as in the other formats. */
function rate(total, name) {
  const knownNs = total[`${name}_ns`];
  return knownNs && 2 * knownNs >= total.ns ? total[name] / knownNs : null;
}

function tone(row) {
  if (!row.flag) return "";
  return DATA.errors.some(rule => ` ${row.flag} `.includes(` ${rule} `)) ? "bad" : "unsure";
}

const THREE_DIGITS = new Intl.NumberFormat("en", {minimumSignificantDigits: 3, maximumSignificantDigits: 3});
const TWO_DIGITS = new Intl.NumberFormat("en", {maximumSignificantDigits: 2});
const WHOLE_NUMBER = new Intl.NumberFormat("en", {maximumFractionDigits: 0});

const figure = value => (value === null ? "" : (value && value < 100 ? THREE_DIGITS : WHOLE_NUMBER).format(value));
const count = (number, one, many = `${one}s`) => `${WHOLE_NUMBER.format(number)} ${number === 1 ? one : many}`;

function duration(ns, format = figure) {
  if (ns < 1e6) return `${format(ns / 1e3)} us`;
  return ns < 1e11 ? `${format(ns / 1e6)} ms` : `${format(ns / 1e9)} s`;
}

const rough = ns => (ns ? duration(ns, TWO_DIGITS.format) : "0");

/** Never rounds to 0% or 100% what is neither. */
function share(part, whole = 1) {
  if (part === null) return "";
  const percent = whole ? (100 * part) / whole : 0;
  if (percent > 0 && percent < 1) return "<1%";
  return percent > 99 && percent < 100 ? ">99%" : `${Math.round(percent)}%`;
}

function sizes(row, axis) {
  const low = row[`${axis}_min`];
  const high = row[`${axis}_max`];
  if (high === Infinity) return "?";
  return low === high ? `${low}` : `${low}..${high}`;
}

/** Says so where one sum stands for many shapes. */
function pooled(total) {
  const shapes = Math.max(...total.rows.map(row => row.shapes));
  return shapes > 1 ? `pool of ${count(shapes, "shape")}` : "";
}

function ranksOf(total) {
  const ranks = new Set(total.rows.map(row => row.rank));
  return ranks.size === 1 ? total.rank : count(ranks.size, "rank");
}
