// Shows the devices that a user has online, and the newest events of their inbox.

import { call } from "./admin.js";
import { describe, find, isolated, make, timeOf } from "./page.js";

/** @import { InboxEvent } from "../src/index.js" */

const SHOWN_EVENTS = 50;
const SHOWN_CHARACTERS = 300;

export function startLookup() {
  let latest = 0;
  find("#lookup-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const turn = ++latest;
    const user = /** @type {HTMLInputElement} */ (find("#user")).value;
    show(user, [make("p", "quiet", "Looking up…")], true);
    const found = await lookUp(user).catch((error) => [make("p", "problem", describe(error))]);
    if (turn === latest) show(user, found, false);
  });
}

/**
 * @param {string} user
 * @param {HTMLElement[]} parts
 * @param {boolean} isWaiting
 */
function show(user, parts, isWaiting) {
  find("#found").replaceChildren(make("h3", "user", isolated(user)), ...parts);
  find("#found").setAttribute("aria-busy", String(isWaiting));
}

/** @param {string} user */
async function lookUp(user) {
  if (user === "." || user === "..") throw new Error("a browser cannot put this id into a URL");
  const path = `v1/users/${encodeURIComponent(user)}`;
  const [{ devices }, events] = await Promise.all([call("GET", `${path}/presence`), newestEvents(path)]);
  return [
    make("h4", "", devices.length > 0 ? "Devices online" : "No device is online"),
    make("ul", "devices", ...devices.map(deviceRow)),
    make("h4", "", events.length > 0 ? "Inbox, newest first" : "The inbox is empty"),
    make("ul", "events", ...events.map(eventRow).reverse()),
  ];
}

/**
 * Oldest first. A page ends early where its events are large, so it may take several.
 * @param {string} path
 */
async function newestEvents(path) {
  const head = BigInt((await call("GET", `${path}/inbox?limit=1`)).head);
  /** @type {InboxEvent[]} */
  const all = [];
  let after = head > SHOWN_EVENTS ? head - BigInt(SHOWN_EVENTS) : 0n;
  while (after < head) {
    const { events } = await call("GET", `${path}/inbox?after=${after}&limit=${head - after}`);
    if (events.length === 0) break;
    all.push(...events);
    after = BigInt(events.at(-1).seq);
  }
  return all;
}

/** @param {{ device: string, address: string, since_ms: string }} online */
function deviceRow({ device, address, since_ms }) {
  const detail = make("small", "", `from ${address} since `, isolated(timeOf(since_ms)));
  return make("li", "", make("div", "", isolated(device), detail));
}

/** @param {InboxEvent} event */
function eventRow(event) {
  const [what, ...detail] = summarise(event);
  return make("li", "", make("code", "", event.seq), make("div", "", what, make("small", "", ...detail)));
}

/**
 * What happened, and then the parts of the line below it.
 * @param {InboxEvent} event
 */
function summarise({ message, receipt, membership }) {
  if (receipt) {
    return [`Read up to ${receipt.position}`, "by ", isolated(receipt.user), ", in ", isolated(receipt.conversation)];
  }
  if (membership) return [membership.member ? "Joined" : "Left", isolated(membership.conversation)];
  if (!message) return ["An event of an unknown kind"];
  const characters = [...(message.text ?? "Binary data")];
  const text = characters.slice(0, SHOWN_CHARACTERS).join("") + (characters.length > SHOWN_CHARACTERS ? "…" : "");
  const from = isolated(message.from || "the backend");
  return [isolated(text), from, " → ", isolated(message.to), " · ", isolated(timeOf(message.time_ms))];
}
