// Reads the newest events of a user's inbox, and describes each in a row.

import { call } from "./admin.js";
import { isolated, make, timeOf } from "./page.js";

/** @import { InboxEvent, Message } from "../src/index.js" */

const SHOWN_EVENTS = 50;
const SHOWN_CHARACTERS = 300;

/**
 * Oldest first. A page ends early where its events are large, so it may take several.
 * @param {string} path
 */
export async function newestEvents(path) {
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

/** @param {InboxEvent} event */
export function eventRow(event) {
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
  const from = isolated(message.from || "the backend");
  return [preview(message), from, " → ", isolated(message.to), " · ", isolated(timeOf(message.time_ms))];
}

/** @param {Message} message */
export function preview(message) {
  const characters = [...(message.text ?? "Binary data")];
  return isolated(characters.slice(0, SHOWN_CHARACTERS).join("") + (characters.length > SHOWN_CHARACTERS ? "…" : ""));
}
