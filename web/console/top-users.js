// Shows the gateway's heaviest users.

import { call } from "./admin.js";
import { find, make, row, sizeOf, userLink } from "./page.js";
import { Panel, listOf } from "./panel.js";

const INTERVAL_MS = 2000;

export function startTopUsers() {
  const panel = new Panel(find("#top-users .list"), async () => {
    const by = /** @type {HTMLInputElement} */ (find("#top-by :checked")).value;
    /** @type {{ users: { user: string, count: number }[] }} */
    const { users } = await call("GET", `v1/top-users?by=${by}`);
    const amount = (/** @type {number} */ count) => (by === "bytes" ? sizeOf(count) : count.toLocaleString());
    const rows = users.map(({ user, count }) => row(userLink(user), [], make("b", "", amount(count))));
    return [listOf(rows, by === "refusals" ? "Nothing has been refused." : "Nobody has sent anything.")];
  });
  find("#top-by").addEventListener("change", () => panel.refresh());
  void panel.keepFresh(INTERVAL_MS);
}
