// Scrapes the gateway each second, and draws the last minute. A gap in a line is a time without a value.

import { readText } from "./admin.js";
import { Scrape } from "./metrics.js";
import { find, fromTemplate, make } from "./page.js";

/**
 * @typedef {object} Chart
 * @property {string} title
 * @property {string} unit
 * @property {Record<string, (now: Scrape, earlier: Scrape | undefined) => number | undefined>} lines One or two.
 */

/** @typedef {{ atMs: number, values: (number | undefined)[] }} Sample */

const INTERVAL_MS = 1000;
const SPAN_MS = 60_000;
const MIB = 2 ** 20;

/** @type {Chart[]} */
const CHARTS = [
  {
    title: "Connections",
    unit: "",
    lines: {
      "logged in": (now) => now.value("ringgate_connections"),
      pending: (now) => now.value("ringgate_pending_connections"),
    },
  },
  {
    title: "Messages a second",
    unit: "",
    lines: {
      stored: (now, earlier) => now.rate("ringgate_messages_stored_total", earlier),
      "events sent": (now, earlier) => now.rate("ringgate_events_sent_total", earlier),
    },
  },
  {
    title: "Delivery latency",
    unit: " ms",
    lines: {
      median: (now, earlier) => scaled(now.quantile("ringgate_delivery_seconds", 0.5, earlier), 1000),
      p99: (now, earlier) => scaled(now.quantile("ringgate_delivery_seconds", 0.99, earlier), 1000),
    },
  },
  {
    title: "Memory",
    unit: " MiB",
    lines: {
      resident: (now) => scaled(now.value("process_resident_memory_bytes"), 1 / MIB),
      buffered: (now) => scaled(now.value("ringgate_buffered_bytes"), 1 / MIB),
    },
  },
];

/** @param {(now: Scrape | undefined) => void} onScrape */
export function startCharts(onScrape) {
  const updates = CHARTS.map(addChart);
  /** @param {Scrape} [earlier] */
  const poll = async (earlier) => {
    const now = await scrape();
    for (const update of updates) update(now, earlier);
    onScrape(now);
    setTimeout(poll, INTERVAL_MS, now);
  };
  void poll();
}

/** Also shows the gateway's health. */
async function scrape() {
  const health = find("#health");
  health.hidden = false;
  try {
    const now = new Scrape(await readText("metrics"), performance.now());
    const readiness = (await readText("readyz")).trim();
    const [version, io] = ["version", "io"].map((label) => now.label("ringgate_build_info", label));
    const room = format(now.value("ringgate_max_connections"), "");
    find("#build").textContent = `${version} · ${io === "uring" ? "io_uring" : io} · room for ${room} connections`;
    health.textContent = readiness;
    health.dataset.state = readiness === "ready" ? "ready" : "trouble";
    return now;
  } catch {
    health.textContent = "unreachable";
    health.dataset.state = "down";
    return undefined;
  }
}

/** @param {Chart} chart */
function addChart({ title, unit, lines }) {
  const figure = fromTemplate("#chart");
  find("figcaption", figure).textContent = title;
  const readings = Object.keys(lines).map((name) => make("p", "reading", make("b", "", "–"), make("span", "", name)));
  find(".readings", figure).append(...readings);
  find("#charts").append(figure);
  /** @type {Sample[]} */
  let samples = [];

  return (/** @type {Scrape | undefined} */ now, /** @type {Scrape | undefined} */ earlier) => {
    const sample = { atMs: performance.now(), values: Object.values(lines).map((line) => now && line(now, earlier)) };
    samples = [...samples.filter(({ atMs }) => atMs >= sample.atMs - SPAN_MS), sample];
    readings.forEach((reading, line) => (find("b", reading).textContent = format(sample.values[line], unit)));

    const top = roundUp(Math.max(1, ...samples.flatMap(({ values }) => values.map((value) => value ?? 0))));
    const [first, second] = [0, 1].map((line) => stretches(samples, line, sample.atMs, top));
    find(".scale", figure).textContent = format(top, unit);
    find(".first", figure).setAttribute("d", first.map(stroke).join(""));
    find(".second", figure).setAttribute("d", second.map(stroke).join(""));
    find(".area", figure).setAttribute("d", first.map((points) => `${stroke(points)}V100H${points[0][0]}Z`).join(""));
  };
}

/**
 * The unbroken runs of a line, as points in a square of 100.
 * @param {Sample[]} samples
 * @param {number} line
 * @param {number} nowMs
 * @param {number} top
 */
function stretches(samples, line, nowMs, top) {
  /** @type {number[][][]} */
  const runs = [[]];
  for (const { atMs, values } of samples) {
    const value = values[line];
    if (value === undefined) runs.push([]);
    else runs[runs.length - 1].push([100 - (100 * (nowMs - atMs)) / SPAN_MS, 100 - (100 * value) / top]);
  }
  return runs.filter((points) => points.length > 0);
}

/**
 * The first point is repeated, so that a lone one shows as a dot.
 * @param {number[][]} points
 */
function stroke(points) {
  return `M${points[0]}L${points.join(" ")}`;
}

/** @param {number} value */
function roundUp(value) {
  const step = 10 ** Math.floor(Math.log10(value));
  return Math.ceil((value * 1.1) / step) * step;
}

/**
 * @param {number | undefined} value
 * @param {number} factor
 */
function scaled(value, factor) {
  return value === undefined ? undefined : value * factor;
}

/**
 * @param {number | undefined} value
 * @param {string} unit
 */
function format(value, unit) {
  return value === undefined ? "–" : value.toLocaleString([], { maximumFractionDigits: value < 10 ? 1 : 0 }) + unit;
}
