// Lists the bans, and makes and lifts them. Each change is announced as the event "bans-changed".

import { call, userPath } from "./admin.js";
import { confirmChange } from "./dialog.js";
import { button, find, fromTemplate, isolated, make, row, timeOf, userLink } from "./page.js";
import { Pages, Panel, listOf } from "./panel.js";

/** @typedef {{ user: string, until_ms: string | null, reason: string, only_sending: boolean }} Ban */

const INTERVAL_MS = 10_000;

export function startBans() {
  const pages = new Pages();
  /** @type {Panel} */
  const panel = new Panel(find("#bans .list"), async () => {
    const { bans, next } = await call("GET", `v1/bans?${pages.query}`);
    const rows = bans.map((/** @type {Ban} */ ban) => row(userLink(ban.user), termsOf(ban), liftButton(ban.user)));
    return [listOf(rows, "Nobody is banned."), pages.buttons(next, panel)];
  });
  addEventListener("bans-changed", () => panel.refresh());
  void panel.keepFresh(INTERVAL_MS);
}

/**
 * @param {string} user
 * @returns {Promise<Ban | undefined>}
 */
export function banOf(user) {
  return call("GET", `${userPath(user)}/ban`).catch((error) => {
    if (error.cause !== "NOT_FOUND") throw error;
  });
}

/** @param {Ban} ban */
export function termsOf({ until_ms, reason, only_sending }) {
  const until = until_ms ? isolated(timeOf(until_ms)) : "it is lifted";
  return [only_sending ? "Banned from sending" : "Banned", " until ", until, ...(reason ? [": ", isolated(reason)] : [])];
}

/** @param {string} user */
export function banButton(user) {
  return button("Ban", `Ban ${user}`, () =>
    confirmChange(["Ban ", isolated(user)], fromTemplate("#ban-fields"), "Ban", (values) => {
      const minutes = Number(values.get("minutes"));
      const until_ms = minutes > 0 ? Date.now() + minutes * 60_000 : undefined;
      return changeBan("PUT", user, { until_ms, reason: values.get("reason"), only_sending: values.has("only_sending") });
    }),
  );
}

/** @param {string} user */
export function liftButton(user) {
  const note = make("p", "quiet", "The user can log in and send again at once.");
  return button("Lift", `Lift the ban of ${user}`, () =>
    confirmChange(["Lift the ban of ", isolated(user)], note, "Lift", () => changeBan("DELETE", user)),
  );
}

/**
 * @param {"PUT" | "DELETE"} method
 * @param {string} user
 * @param {object} [terms]
 */
async function changeBan(method, user, terms) {
  await call(method, `${userPath(user)}/ban`, terms);
  dispatchEvent(new Event("bans-changed"));
}
