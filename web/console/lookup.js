// Shows the devices that a user has online, and the newest events of their inbox.

import { call } from "./admin.js";
import { describe, find, make, timeOf } from "./page.js";

/** @import { InboxEvent } from "../src/index.js" */

const SHOWN_EVENTS = 50n;
const SHOWN_CHARACTERS = 300;

export function startLookup() {
  let latest = 0;
  find("#lookup-form").addEventListener("submit", async (event) => {
    event.preventDefault();
    const turn = ++latest;
    const user = /** @type {HTMLInputElement} */ (find("#user")).value;
    const found = await lookUp(user).catch((error) => [make("p", "problem", describe(error))]);
    if (turn === latest) find("#found").replaceChildren(...found);
  });
}

/** @param {string} user */
async function lookUp(user) {
  const path = `v1/users/${encodeURIComponent(user)}`;
  const [{ devices }, { head }] = await Promise.all([
    call("GET", `${path}/presence`),
    call("GET", `${path}/inbox?limit=1`),
  ]);
  const after = BigInt(head) > SHOWN_EVENTS ? BigInt(head) - SHOWN_EVENTS : 0n;
  const { events } = await call("GET", `${path}/inbox?after=${after}&limit=${SHOWN_EVENTS}`);
  return [
    make("h3", "", devices.length > 0 ? "Devices online" : "No device is online"),
    make("ul", "devices", ...devices.map(deviceRow)),
    make("h3", "", events.length > 0 ? "Inbox, newest first" : "The inbox is empty"),
    make("ul", "events", ...events.map(eventRow).reverse()),
  ];
}

/** @param {{ device: string, address: string, since_ms: string }} online */
function deviceRow({ device, address, since_ms }) {
  return make("li", "", make("div", "", device, make("small", "", `from ${address} since ${timeOf(since_ms)}`)));
}

/** @param {InboxEvent} event */
function eventRow(event) {
  const [what, detail] = summarise(event);
  return make("li", "", make("code", "", event.seq), make("div", "", what, make("small", "", detail)));
}

/** @param {InboxEvent} event */
function summarise({ message, receipt, membership }) {
  if (receipt) return [`Read up to ${receipt.position}`, `by ${receipt.user}, in ${receipt.conversation}`];
  if (membership) return [membership.member ? "Joined" : "Left", membership.conversation];
  if (!message) return ["An event of an unknown kind", ""];
  const text = message.text ?? "Binary data";
  return [
    text.length > SHOWN_CHARACTERS ? `${text.slice(0, SHOWN_CHARACTERS)}…` : text,
    `${message.from || "the backend"} → ${message.to} · ${timeOf(message.time_ms)}`,
  ];
}
