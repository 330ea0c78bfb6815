// Lists the tasks that have run out of attempts, and tries one again.

import { call } from "./admin.js";
import { confirmChange } from "./dialog.js";
import { button, find, isolated, make, row } from "./page.js";
import { Pages, Panel, listOf } from "./panel.js";

/** @typedef {{ task: string, kind: string, attempts: number, queue?: string, to?: string, reason?: string }} Task */

const INTERVAL_MS = 10_000;

export function startTasks() {
  const pages = new Pages();
  /** @type {Panel} */
  const panel = new Panel(find("#tasks .list"), async () => {
    const { tasks, next } = await call("GET", `v1/tasks?state=dead&${pages.query}`);
    const rows = tasks.map((/** @type {Task} */ task) => taskRow(task, panel));
    return [listOf(rows, "No task is dead."), pages.buttons(next, panel)];
  });
  void panel.keepFresh(INTERVAL_MS);
}

/**
 * @param {Task} task
 * @param {Panel} panel
 */
function taskRow({ task, kind, attempts, queue, to, reason }, panel) {
  const note = make("p", "quiet", "It is due at once, with all its attempts.");
  const retry = button("Retry", `Retry ${task}`, async () => {
    await confirmChange([`Retry ${task}`], note, "Retry", () => call("POST", `v1/tasks/${task}/retry`));
    await panel.refresh();
  });
  return row(isolated(queue ?? to ?? kind), [`${kind} ${task}, ${attempts} attempts: `, isolated(reason ?? "")], retry);
}
