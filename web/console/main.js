// Gets the API key, from the link's fragment or from the user, and then starts the console's parts.

import { call, forgetKey, hasKey, keepKey } from "./admin.js";
import { startBans } from "./bans.js";
import { startCharts } from "./charts.js";
import { startChat } from "./chat.js";
import { startConnections } from "./connections.js";
import { startFleet } from "./fleet.js";
import { startLookup } from "./lookup.js";
import { describe, find } from "./page.js";
import { startStatus } from "./status.js";
import { startTasks } from "./tasks.js";
import { startTopUsers } from "./top-users.js";

find("#gate").addEventListener("submit", (event) => {
  event.preventDefault();
  keepKey(/** @type {HTMLInputElement} */ (find("#key")).value);
  void unlock();
});

find("#lock").addEventListener("click", () => {
  forgetKey();
  location.reload();
});

// Following the link in a tab that already shows the console loads nothing by itself.
addEventListener("hashchange", () => location.reload());

const linkedKey = new URLSearchParams(location.hash.slice(1)).get("key");
if (linkedKey) {
  keepKey(linkedKey);
  history.replaceState(null, "", location.pathname);
}
if (hasKey()) void unlock();
else find("#gate").hidden = false;

async function unlock() {
  try {
    const chat = await call("POST", "console/chat");
    // The form was sent twice.
    if (!find("#console").hidden) return;
    find("#gate").hidden = true;
    find("#console").hidden = find("#lock").hidden = false;
    startCharts(startStatus());
    startTopUsers();
    startLookup();
    startConnections();
    startBans();
    startTasks();
    startFleet();
    if (chat.tokens) startChat(chat);
  } catch (error) {
    find("#gate").hidden = false;
    find("#gate-problem").textContent = describe(error);
  }
}
