// The console with large messages, odd input, two tabs and a gateway that is away. tests/gateway/console.rs runs it,
// after it has stored 61 messages of 24 KiB from console-ana to console-bob, and one between two Hebrew ids.

import assert from "node:assert/strict";

import { ask, duplicate, inBrowser, pane } from "./browser.js";

const [consoleUrl, key] = process.argv.slice(2);

await inBrowser(async (context) => {
  const page = await context.newPage();
  const unlock = async (text) => {
    await page.getByLabel("API key").fill(text);
    await page.getByRole("button", { name: "Open" }).click();
  };
  const lookUp = async (user) => {
    await page.getByLabel("User id").fill(user);
    await page.getByRole("button", { name: "Look up" }).click();
  };

  await page.goto(consoleUrl);
  await unlock(`${key.slice(0, 5)}–${key.slice(5)}`);
  await page.getByText("no key has the character U+2013").waitFor();
  await unlock(`"${key}"`);
  await page.getByText("leave out the quotes").waitFor();
  await ask("kill");
  await unlock(key);
  await page.getByText("cannot be reached").waitFor();
  await ask("start");
  await unlock(` “${key}”\u200b`);

  // The chat shows the newest 50, which take two pages, and marks them read.
  const [ana, bob] = [pane(page, "console-ana"), pane(page, "console-bob")];
  await ana.shows("61 x", "read");
  const positions = (await bob.texts()).map((text) => parseInt(text));
  assert.deepEqual(positions, Array.from({ length: 50 }, (_, index) => 12 + index));
  assert.equal(await page.locator(".earlier:visible").count(), 2);

  // Bob's inbox ends with his receipt.
  await lookUp("console-bob");
  await page.locator("#found .events li").first().waitFor();
  const seqs = await page.locator("#found .events code").allTextContents();
  assert.deepEqual(seqs, Array.from({ length: 50 }, (_, index) => String(62 - index)));

  const held = [];
  await page.route("**/presence", (route) => held.push(route));
  await Promise.all([page.waitForRequest("**/presence"), lookUp("דנה")]);
  assert.deepEqual(await page.locator("#found > *").allTextContents(), ["דנה", "Looking up…"]);
  await page.unroute("**/presence");
  await page.locator("#found .events li").waitFor();
  // Sender, recipient and time stand from left to right, so the arrow points the right way.
  const lefts = await page
    .locator("#found .events small bdi")
    .evaluateAll((parts) => parts.map((part) => part.getBoundingClientRect().left));
  assert(lefts.length === 3 && lefts[0] < lefts[1] && lefts[1] < lefts[2], String(lefts));

  await ask("kill");
  await lookUp("console-ana");
  await page.locator("#found").getByText("cannot be reached").waitFor();
  await ana.send("cancelled");
  await ana.press("Cancel");
  await ana.send("queued once");
  await ana.shows("queued once", "waiting");
  await ask("start");
  await ana.shows("queued once", "read");

  // A duplicated tab neither ends the first nor sends its queued message again.
  await ana.press("Go offline");
  await ana.send("in both tabs");
  await ana.shows("in both tabs", "waiting");
  const twin = pane(await duplicate(page), "console-ana");
  await twin.send("from the duplicate");
  await bob.shows("from the duplicate", "");
  await ana.press("Go online");
  await twin.shows("in both tabs", "read");
  await Promise.all([ana.is("online"), bob.is("online"), twin.is("online")]);
});
