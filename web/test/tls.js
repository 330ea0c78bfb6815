// Chromium keeps one WSS connection through an upgrade of the gateway. The cargo suite runs this script.

import assert from "node:assert/strict";

import { ask, inBrowser } from "./browser.js";

const [address, token] = process.argv.slice(2);

await inBrowser(async (context) => {
  const trusting = await context.browser().newContext({ ignoreHTTPSErrors: true });
  const page = await trusting.newPage();
  const response = await page.goto(`https://${address}/v1/gateways`);
  assert.equal((await response.securityDetails()).protocol, "TLS 1.3");

  const exchange = await page.evaluateHandle(async (url) => {
    const socket = new WebSocket(url);
    await new Promise((resolve) => (socket.onopen = resolve));
    return (frame, awaited) =>
      new Promise((resolve, reject) => {
        socket.onclose = () => reject(new Error("the connection has closed"));
        socket.onmessage = ({ data }) => awaited in JSON.parse(data) && resolve(JSON.parse(data)[awaited]);
        socket.send(JSON.stringify(frame));
      });
  }, `wss://${address}/ws`);
  const say = (frame, awaited) => exchange.evaluate((call, both) => call(...both), [frame, awaited]);

  await say({ hello: { token } }, "synced");
  for (let cid = 1; cid <= 4; cid++) {
    const text = String(cid).repeat(cid % 2 ? 1 : 60_000);
    assert.equal((await say({ send: { cid, to: "user:bob", text } }, "event")).message.text, text);
    if (cid === 2) await ask("upgrade");
  }
});
