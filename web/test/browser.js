// Headless Chromium for the scripts that the cargo suite runs, and the line on which they ask it for things.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium } from "playwright-core";

/** It guards against hangs, and measures nothing. */
const PATIENCE_MS = 90_000;

const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();

/** Has the test that runs this script do something, and waits until it has. */
export async function ask(request) {
  console.log(request);
  assert.equal((await answers.next()).value, "done");
}

/** Runs the steps in a new browser, and exits. An uncaught error or a breach of policy in any page fails them. */
export async function inBrowser(steps) {
  const executablePath = process.env.PATH.split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  assert(executablePath, "chromium is not on the PATH; tests/run installs it");
  const args = ["--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP plain.test 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 } });
  context.setDefaultTimeout(PATIENCE_MS);
  const problems = [];
  context.on("weberror", (problem) => problems.push(problem.error().message));
  context.on("console", (message) => {
    if (/Content Security Policy|Trusted/.test(message.text())) problems.push(message.text());
  });
  try {
    await steps(context);
    assert.deepEqual(problems, []);
  } catch (error) {
    console.error(error, problems);
    for (const page of context.pages()) {
      // A frozen page does not answer.
      const text = await page.innerText("body", { timeout: 5000 }).catch(String);
      console.error(`--- ${page.url()}\n${text.replace(/(.{200}).+/g, "$1…")}`);
    }
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}

export async function eventually(holds) {
  const deadlineMs = performance.now() + PATIENCE_MS;
  while (!(await holds())) {
    assert(performance.now() < deadlineMs, `this never came to hold: ${holds}`);
    await sleep(100);
  }
}

/** A new tab at the same address with a copy of `sessionStorage`, as the browser's "Duplicate" makes. */
export async function duplicate(page) {
  const [copy] = await Promise.all([page.waitForEvent("popup"), page.evaluate("void open(location.href)")]);
  await copy.waitForLoadState();
  return copy;
}

/** One user's side of the console's chat. */
export function pane(page, user) {
  const root = page.locator(`.pane[data-user="${user}"]`);
  const press = (name) => root.getByRole("button", { name }).click();
  return {
    press,
    is: (status) => root.locator(`.status[data-state="${status}"]`).waitFor(),
    shows: (text, mark) => root.locator(`.message[data-mark="${mark}"]`, { hasText: text }).waitFor(),
    texts: () => root.locator(".message p").allTextContents(),
    send: async (text) => {
      await root.getByLabel("Message").fill(text);
      await press("Send");
    },
  };
}
