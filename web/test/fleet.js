// Finds a gateway from a page on another origin. tests/gateway/fleet/drain.rs runs it, and drains that gateway.

import assert from "node:assert/strict";

import { ask, inBrowser } from "./browser.js";

const [pageUrl, discover, token] = process.argv.slice(2);

await inBrowser(async (context) => {
  const page = await context.newPage();
  await page.goto(pageUrl);
  await page.evaluate(
    async (options) => {
      const { Client } = await import("/assets/src/index.js");
      const seen = (globalThis.seen = { texts: [], reasons: [], logins: 0 });
      new Client({
        ...options,
        onEvent: (event) => seen.texts.push(event.message.text),
        onStatus: (status, reason) => {
          if (status === "online") seen.logins++;
          if (reason) seen.reasons.push(reason.code);
        },
      });
    },
    { discover, token },
  );
  await page.waitForFunction(() => globalThis.seen.logins === 1);
  await ask("before");
  await page.waitForFunction(() => globalThis.seen.logins === 2);
  await ask("after");
  await page.waitForFunction(() => globalThis.seen.texts.length >= 2);
  const { texts, reasons } = await page.evaluate(() => globalThis.seen);
  assert.deepEqual([texts, reasons[0]], [["before", "after"], "DRAINING"]);
});
