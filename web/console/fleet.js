// Lists the gateways of the fleet, and sends a part of this one's clients to the others.

import { call } from "./admin.js";
import { confirmChange } from "./dialog.js";
import { button, find, fromTemplate, make, row, sizeOf } from "./page.js";
import { Panel, listOf } from "./panel.js";

/** @typedef {{ address: string, connections: number, capacity: number, bytes_per_second: number, ready: boolean }} Report */

const INTERVAL_MS = 2000;

export function startFleet() {
  const panel = new Panel(find("#fleet .list"), async () => {
    /** @type {{ gateway: string, gateways: Report[], peers: number }} */
    const { gateway, gateways, peers } = await call("GET", "console/fleet");
    const rows = gateways.map((report) => gatewayRow(report, gateway, peers > 0 || gateways.length > 1));
    const unlisted = `${peers} other gateways share the store. Only those in cluster.etcd are listed.`;
    return [listOf(rows, "No gateway is listed."), make("p", "quiet", peers >= gateways.length ? unlisted : "")];
  });
  void panel.keepFresh(INTERVAL_MS);
}

/**
 * @param {Report} report
 * @param {string} ownName
 * @param {boolean} hasPeers
 */
function gatewayRow({ address, connections, capacity, bytes_per_second, ready }, ownName, hasPeers) {
  const isOwn = address === "" || address === ownName;
  const load = `${connections.toLocaleString()} of ${capacity.toLocaleString()} connections · ${sizeOf(bytes_per_second)}/s`;
  const state = make("span", "", ready ? "ready" : "not ready");
  state.dataset.state = ready ? "ready" : "down";
  const drain = isOwn && hasPeers ? [button("Drain", `Drain a part of ${ownName}`, () => askToDrain(ownName))] : [];
  return row(isOwn ? `${ownName} (this one)` : address, [load], state, ...drain);
}

/** @param {string} name */
function askToDrain(name) {
  return confirmChange([`Send clients away from ${name}`], fromTemplate("#drain-fields"), "Drain", (values) =>
    call("POST", "v1/drain", { share: Number(values.get("percent")) / 100 }),
  );
}
