// Lists the gateway's connections, all or those of one address.

import { call } from "./admin.js";
import { find, isolated, row, timeOf, userLink } from "./page.js";
import { Pages, Panel, listOf } from "./panel.js";

/** @typedef {Record<"user" | "device" | "address" | "transport" | "since_ms", string> & { unacked: number }} Connection */

export function startConnections() {
  const pages = new Pages();
  let address = "";
  /** @type {Panel} */
  const panel = new Panel(find("#connections .list"), async () => {
    const path = `v1/connections?address=${encodeURIComponent(address)}&${pages.query}`;
    const { connections, next } = await call("GET", path);
    return [listOf(connections.map(connectionRow), "There is no such connection."), pages.buttons(next, panel)];
  });
  find("#connections form").addEventListener("submit", (event) => {
    event.preventDefault();
    address = /** @type {HTMLInputElement} */ (find("#connections input")).value;
    pages.rewind();
    void panel.refresh();
  });
}

/** @param {Connection} connection */
function connectionRow({ user, device, address, transport, since_ms, unacked }) {
  const since = isolated(timeOf(since_ms));
  return row(userLink(user), [isolated(device), ` · ${transport} from ${address} since `, since, ` · ${unacked} unacked`]);
}
