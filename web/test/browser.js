// Headless Chromium for the scripts that the cargo suite runs, and the line on which they ask it for things.

import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";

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
  const browser = await chromium.launch({ executablePath, args: ["--disable-quic", "--no-proxy-server"] });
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
    for (const page of context.pages()) console.error(`--- ${page.url()}\n${await page.innerText("body")}`);
    process.exitCode = 1;
  }
  await browser.close();
  process.exit();
}
