// Does in two tabs what docs/guide.md tells its reader to. tests/gateway/guide.rs runs it, with the page's links.

import assert from "node:assert/strict";

import { ask, inBrowser } from "./browser.js";

await inBrowser(async (context) => {
  const [ana, bob] = [await context.newPage(), await context.newPage()];
  await ana.goto(process.argv[2]);
  await say(ana, "are you there?");
  await ana.getByText("ana: are you there?").waitFor();

  await bob.goto(process.argv[3]);
  await bob.getByText("ana: are you there?").waitFor();
  await say(bob, "<b>yes</b>");
  await ana.getByText("bob: <b>yes</b>").waitFor();

  await ask("notify");
  await bob.getByText("the backend: Your order has shipped").waitFor();
  assert.equal(await bob.getByRole("listitem").count(), 3);
  assert.equal(await ana.getByRole("listitem").count(), 2);
});

async function say(tab, text) {
  await tab.getByRole("textbox").fill(text);
  await tab.getByRole("textbox").press("Enter");
}
