// Answers in a line each what no chart does: the store's space, the certificate, the events, and which keys are in use.

import { durationOf, find, make, sizeOf } from "./page.js";

/** @import { Scrape } from "./metrics.js" */
/** @typedef {{ headline: string, detail: string, isTrouble?: boolean }} Reading */

const SHORT_VALIDITY_MS = 14 * 86_400_000;
const LATE_EVENTS_S = 60;
const KEYS = ["main", "extra_1", "extra_2", "extra_3", "extra_4", "provider"];
/** The use of keys is counted over about this time. */
const KEY_SPAN_MS = 60_000;

/** Returns the function that takes each scrape. */
export function startStatus() {
  /** @type {Scrape[]} */
  let scrapes = [];
  return (/** @type {Scrape | undefined} */ now) => {
    if (!now) return;
    scrapes = [...scrapes.filter(({ atMs }) => atMs >= now.atMs - KEY_SPAN_MS), now];
    const readings = {
      Disk: disk(now),
      Certificate: certificate(now),
      "Hook events": events(now),
      "Keys in use": keys(now, scrapes[0]),
    };
    const tiles = Object.entries(readings).map(([title, { headline, detail, isTrouble }]) => {
      const value = make("dd", "", make("b", isTrouble ? "problem" : "", headline), make("small", "", detail));
      return make("div", "card", make("dt", "", title), value);
    });
    find("#status").replaceChildren(...tiles);
  };
}

/**
 * @param {Scrape} now
 * @returns {Reading}
 */
function disk(now) {
  const [size, total, free, reserve] = ["", "_disk", "_free", "_min_free"].map(
    (part) => now.value(`ringgate_store${part}_bytes`) ?? 0,
  );
  if (total === 0) return { headline: "Not on this host", detail: "On MySQL, watch the database's own disk." };
  return {
    headline: `${Math.round(100 - (100 * free) / total)}% full, ${sizeOf(free)} free`,
    detail: `The store has ${sizeOf(size)}. Sends stop below ${sizeOf(reserve)} free.`,
    isTrouble: free < 2 * reserve,
  };
}

/**
 * @param {Scrape} now
 * @returns {Reading}
 */
function certificate(now) {
  const [client, admin] = ["tls", "api"].map(
    (port) => 1000 * (now.value(`ringgate_${port}_certificate_expiry_timestamp_seconds`) ?? 0),
  );
  const ports = Object.entries({ "Client port": client, "Admin port": admin }).filter(([, ms]) => ms > 0);
  if (ports.length === 0) return { headline: "None", detail: "tls.cert is not set." };
  const leftMs = Math.min(...ports.map(([, ms]) => ms)) - Date.now();
  return {
    headline: leftMs > 0 ? `Expires in ${durationOf(leftMs)}` : "Expired",
    detail: ports.map(([port, ms]) => `${port}: ${new Date(ms).toLocaleDateString([], { dateStyle: "medium" })}.`).join(" "),
    isTrouble: leftMs < SHORT_VALIDITY_MS,
  };
}

/**
 * @param {Scrape} now
 * @returns {Reading}
 */
function events(now) {
  const ageS = now.value("ringgate_oldest_waiting_event_seconds") ?? 0;
  const stalledS = now.value("ringgate_events_stalled_seconds") ?? 0;
  return {
    headline: ageS > 0 ? `The oldest is ${durationOf(ageS * 1000)} old` : "None is waiting",
    detail: stalledS > 0 ? `hooks.events has been failing for ${durationOf(stalledS * 1000)}.` : "",
    isTrouble: ageS > LATE_EVENTS_S,
  };
}

/**
 * @param {Scrape} now
 * @param {Scrape} earlier
 * @returns {Reading}
 */
function keys(now, earlier) {
  const used = (/** @type {string} */ series) =>
    KEYS.filter((key) => now.rate(`ringgate_${series}_by_key_total{key="${key}"}`, earlier)).join(", ") || "none";
  if (now.value("ringgate_secret_files_refused")) {
    return { headline: "A file of secrets is refused", detail: "The log says why.", isTrouble: true };
  }
  return { headline: `Tokens: ${used("logins")}`, detail: `API: ${used("api_requests")}. Both in the last minute.` };
}
