// Shows one user: their ban, devices, disconnects, conversations and inbox. It can revoke their tokens, and ban them.

import { call, userPath } from "./admin.js";
import { banButton, banOf, liftButton, termsOf } from "./bans.js";
import { confirmChange } from "./dialog.js";
import { eventRow, newestEvents, preview } from "./events.js";
import { button, describe, durationOf, find, isolated, make, row, timeOf } from "./page.js";
import { Panel } from "./panel.js";

/** @import { Message } from "../src/index.js" */
/** @typedef {Record<"device" | "address" | "since_ms", string>} Online */
/** @typedef {Record<"device" | "address" | "cause" | "time_ms" | "duration_ms", string>} Disconnect */
/** @typedef {{ address: string, unread?: string, last?: Message }} Conversation */

const SHOWN_CONVERSATIONS = 10;

/** @type {Record<string, string>} What the usual causes of a disconnect mean. */
const CAUSES = {
  CLOSED: "the client closed it",
  RESET: "the connection broke",
  IDLE: "no heartbeat came",
  REPLACED: "the device logged in again",
  SLOW_READER: "the client did not read or ack",
  TOKEN_EXPIRED: "its token expired",
  BAD_TOKEN: "its token no longer counts",
  REVOKED: "its token was revoked",
  FORBIDDEN: "the user is banned",
  RATE_LIMITED: "the user logged in too often",
  FULL: "a limit on connections or buffers was reached",
  DRAINING: "the gateway sent it away",
  UNAVAILABLE: "the store did not answer",
};

export function startLookup() {
  const [found, input] = [find("#found"), /** @type {HTMLInputElement} */ (find("#user"))];
  let user = "";
  /** @type {Panel} */
  const panel = new Panel(found, () => lookUp(user, panel));
  const open = () => {
    user = input.value;
    panel.show([heading(user), make("p", "quiet", "Looking up…")]);
    void panel.refresh();
  };
  find("#lookup-form").addEventListener("submit", (event) => {
    event.preventDefault();
    open();
  });
  addEventListener("show-user", (event) => {
    input.value = /** @type {CustomEvent<string>} */ (event).detail;
    open();
    found.focus();
  });
  addEventListener("bans-changed", () => user && panel.refresh());
}

/** @param {string} user */
function heading(user) {
  return make("h3", "user", isolated(user));
}

/**
 * Each part fails by itself, so that a user can be banned while Redis is away.
 * @param {string} user
 * @param {Panel} panel
 */
async function lookUp(user, panel) {
  const path = userPath(user);
  const parts = await Promise.allSettled([actions(user, panel), presence(user, panel), conversations(path), inbox(path)]);
  const problems = new Set(parts.flatMap((part) => (part.status === "rejected" ? [describe(part.reason)] : [])));
  return [
    heading(user),
    ...[...problems].map((problem) => make("p", "problem", problem)),
    ...parts.flatMap((part) => (part.status === "fulfilled" ? part.value : [])),
  ];
}

/**
 * @param {string} user
 * @param {Panel} panel
 */
async function actions(user, panel) {
  const ban = await banOf(user);
  const buttons = make("div", "row", banButton(user), ...(ban ? [liftButton(user)] : []), revokeButton(user, undefined, panel));
  return ban ? [make("p", "problem", ...termsOf(ban)), buttons] : [buttons];
}

/**
 * @param {string} user
 * @param {string | undefined} device
 * @param {Panel} panel
 */
function revokeButton(user, device, panel) {
  const whose = device === undefined ? `the tokens of ${user}` : `the device ${device}`;
  const note = make("p", "quiet", "The connections end, and only a token that is issued from now on logs in.");
  return button(device === undefined ? "Revoke tokens" : "Revoke", `Revoke ${whose}`, async () => {
    await confirmChange(["Revoke ", isolated(whose)], note, "Revoke", () => call("POST", `${userPath(user)}/revoke`, { device }));
    await panel.refresh();
  });
}

/**
 * @param {string} user
 * @param {Panel} panel
 */
async function presence(user, panel) {
  /** @type {{ devices: Online[], disconnects: Disconnect[] }} */
  const { devices, disconnects } = await call("GET", `${userPath(user)}/presence`);
  const online = devices.map(({ device, address, since_ms }) =>
    row(isolated(device), [`from ${address} since `, isolated(timeOf(since_ms))], revokeButton(user, device, panel)),
  );
  return [
    ...section("devices", online, "Devices online", "No device is online"),
    ...section("disconnects", disconnects.map(disconnectRow), "Disconnects, newest first", "No disconnect is on record"),
  ];
}

/** @param {Disconnect} disconnect */
function disconnectRow({ device, address, cause, time_ms, duration_ms }) {
  const [time, lasted] = [isolated(timeOf(time_ms, "medium")), durationOf(Number(duration_ms))];
  const title = cause in CAUSES ? `${cause}: ${CAUSES[cause]}` : cause;
  return row(title, [isolated(device), ` from ${address} · `, time, ` · after ${lasted}`]);
}

/** @param {string} path */
async function conversations(path) {
  /** @type {{ conversations?: Conversation[] }} */
  const list = await call("GET", `${path}/conversations?limit=${SHOWN_CONVERSATIONS}`);
  const rows = (list.conversations ?? []).map(({ address, unread, last }) =>
    row(isolated(address), [`${unread ?? 0} unread`, ...(last ? [" · ", preview(last)] : [])]),
  );
  return section("conversations", rows, "Latest conversations", "There is no conversation");
}

/** @param {string} path */
async function inbox(path) {
  const rows = (await newestEvents(path)).map(eventRow).reverse();
  return section("events", rows, "Inbox, newest first", "The inbox is empty");
}

/**
 * @param {string} className
 * @param {HTMLElement[]} rows
 * @param {string} title
 * @param {string} titleIfEmpty
 */
function section(className, rows, title, titleIfEmpty) {
  return [make("h4", "", rows.length > 0 ? title : titleIfEmpty), make("ul", className, ...rows)];
}
