// The client in several tabs of Chromium. tests/gateway/console.rs runs it, and stops and starts the gateway when asked.
// With the host `plain.test` the pages have no Web Locks, as on any site without https.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { createServer } from "node:http";

import { ask, duplicate, eventually, inBrowser } from "./browser.js";

const [host, url, adminUrl, key, token] = process.argv.slice(2);

/** The query has the client's options. `storage` names a global. */
const PAGE = `<!doctype html><body><script type="module">
  import { Client } from "/src/index.js";
  const { storage, leaveAfterSending, ...options } = Object.fromEntries(new URLSearchParams(location.search));
  Object.assign(window, { seen: [], statuses: [] });
  document.addEventListener("freeze", () => localStorage.setItem("frozen " + Math.random(), ""));
  if (storage) window.client = new Client({
    ...${JSON.stringify({ url, token, user: "ana", skipBacklog: true })},
    ...options,
    storage: window[storage],
    onEvent: ({ message }) => message && seen.push(message.text),
    onStatus: (status) => statuses.push(status),
  });
  if (leaveAfterSending) {
    client.send("user:" + options.storageKey, leaveAfterSending).catch(() => {});
    location.href = "/?left";
  }
</script>`;

const site = createServer(async (request, response) => {
  const [, file] = request.url.match(/^\/(src\/\w+\.js)$/) ?? [];
  response.setHeader("content-type", file ? "text/javascript" : "text/html");
  response.end(file ? await readFile(new URL(`../${file}`, import.meta.url)) : PAGE);
});
await new Promise((resolve) => site.listen(0, "127.0.0.1", resolve));
const origin = `http://${host}:${site.address().port}`;

/** Each sends to a user of its own name. */
const scenarios = {
  async queuedInTwoTabsAndReloaded({ open, queue, expectStored }) {
    await ask("kill");
    const tabs = await Promise.all([open("localStorage"), open("localStorage")]);
    assert.equal(await tabs[0].evaluate("'locks' in navigator"), host !== "plain.test");
    await queue(tabs[0], "A");
    await queue(tabs[1], "B");
    await Promise.all(tabs.map((tab) => tab.reload()));
    await ask("start");
    await expectStored(["A", "B"], tabs);
  },

  async leftByClosedTabs({ open, queue, expectStored }) {
    const tabs = await Promise.all([open("localStorage"), open("localStorage"), open("localStorage")]);
    for (const [index, tab] of tabs.entries()) await queue(await offline(tab), `${index}`);
    for (const tab of tabs) await close(tab);
    await expectStored(["0", "1", "2"], [await open("localStorage")]);
  },

  async duplicatedOnEitherStorage({ open, queue, expectStored }) {
    await ask("kill");
    const tabs = [];
    for (const storage of ["localStorage", "sessionStorage"]) {
      const first = await open(storage);
      await queue(first, `${storage} before`);
      const second = await duplicate(first);
      await queue(second, `${storage} after`);
      await second.reload();
      tabs.push(first, second);
    }
    await ask("start");
    const texts = ["localStorage after", "localStorage before", "sessionStorage after", "sessionStorage before"];
    await expectStored(texts, tabs);
    // The duplicate now sends its copy of what the first tab has sent.
    await close(tabs[2]);
    await expectStored(texts, [tabs[3]], { isDrained: true });
  },

  async duplicatedAndTheFirstClosed({ open, queue, expectStored }) {
    const first = await offline(await open("sessionStorage"));
    await queue(first, "kept");
    await queue(first, "cancelled");
    const second = await online(await duplicate(first));
    assert(await first.evaluate("client.cancel(client.pending[1].sent)"));
    await close(first);
    await expectStored(["kept"], [second], { isDrained: true });
  },

  async besideAFrozenTab({ open, queue, expectStored }) {
    const sleeper = await offline(await open("localStorage"));
    await queue(sleeper, "asleep");
    const leaver = await offline(await open("localStorage"));
    await queue(leaver, "left");
    const idler = await online(await open("localStorage"));
    const thaws = [await freeze(sleeper), await freeze(idler)];
    const live = await online(await open("localStorage"));
    await eventually(() => live.evaluate("Object.keys(localStorage).filter((key) => /^frozen/.test(key)).length === 2"));
    await close(leaver);
    await queue(live, "live");
    await expectStored(["left", "live"], [live]);
    for (const thaw of thaws) await thaw();
    await sleeper.evaluate("client.connect()");
    await expectStored(["asleep", "left", "live"], [sleeper, idler, live]);
  },

  async twoTabsThatNameOneDevice({ open, queue, expectStored }) {
    await ask("kill");
    const first = await open("localStorage", { device: "laptop" });
    await queue(first, "A");
    const second = await open("localStorage", { device: "laptop" });
    await queue(second, "B");
    await first.evaluate("client.disconnect()");
    await ask("start");
    await expectStored(["B"], [second]);
    await close(first);
    await expectStored(["A", "B"], [second], { isDrained: true });
  },

  async sentByAPageThatIsLeftAtOnce({ name, open, expectStored }) {
    const [tab, texts] = [await open(""), ["0", "1", "2", "3", "4", "5", "6", "7"]];
    for (const leaveAfterSending of texts) {
      const query = new URLSearchParams({ storage: "localStorage", storageKey: name, leaveAfterSending });
      await tab.goto(`${origin}/?${query}`, { waitUntil: "commit" });
      await tab.waitForURL(`${origin}/?left`);
    }
    await expectStored(texts, [await open("localStorage")], { isDrained: true });
  },

  async besideAnOlderCopy({ open, queue, expectStored }) {
    const first = await online(await open("sessionStorage"));
    const app = first.url();
    await first.goto(origin);
    const second = await duplicate(first);
    await first.goto(app);
    await queue(await offline(first), "newer");
    await first.goto(origin);
    await second.goto(app);
    await online(second);
    await first.goto(app);
    await expectStored(["newer"], [first, second]);
  },

  async afterTheAppClearedTheStorage({ open, queue, expectStored }) {
    const first = await online(await open("localStorage"));
    await first.reload();
    await (await offline(first)).evaluate("localStorage.clear()");
    const second = await offline(await open("localStorage"));
    await queue(first, "A");
    await queue(second, "B");
    await Promise.all([first.reload(), second.reload()]);
    await expectStored(["A", "B"], [first, second]);
  },

  async leftByVersion010({ name, open, expectStored }) {
    const tabs = [];
    for (const storage of ["localStorage", "sessionStorage"]) {
      const tab = await open("");
      const unsent = [
        { to: `user:${name}`, body: { text: `${storage} tried` }, cid: "1790000000000" },
        { to: `user:${name}`, body: { text: `${storage} waiting` } },
      ];
      const items = {
        [`${name}:outbox`]: JSON.stringify({ device: `js-old-${storage}`, user: "ana", unsent }),
        [`${name}:inbox`]: JSON.stringify({ cursor: "0", epoch: "" }),
      };
      await tab.evaluate(`Object.assign(${storage}, ${JSON.stringify(items)}), 0`);
      await tab.goto(`${origin}/?storage=${storage}&storageKey=${name}`);
      tabs.push(tab);
    }
    const texts = ["localStorage tried", "localStorage waiting", "sessionStorage tried", "sessionStorage waiting"];
    await expectStored(texts, tabs);
    const devices = new Set((await inbox(name)).map(({ device }) => device));
    assert.deepEqual(devices, new Set(["js-old-localStorage", "js-old-sessionStorage"]));
  },
};

await inBrowser(async (context) => {
  for (const [name, scenario] of Object.entries(scenarios)) {
    console.error(`scenario ${name}`);
    await scenario(stepsFor(context, name));
    for (const tab of context.pages()) await close(tab);
  }
});

function stepsFor(context, name) {
  const stored = async () => (await inbox(name)).map(({ text }) => text).sort();
  return {
    name,

    async open(storage, options) {
      const tab = await context.newPage();
      await tab.goto(`${origin}/?${new URLSearchParams({ storage, storageKey: name, ...options })}`);
      return tab;
    },

    /** Sends without waiting for the answer, once the client has its outbox. */
    async queue(tab, text) {
      await tab.waitForFunction("statuses.length > 0", null, { polling: 100 });
      await tab.evaluate(`client.send("user:${name}", "${text}").catch(() => {}), 0`);
    },

    /** Each text is stored once, and each tab is live. With `isDrained`, their storage holds no message any more. */
    async expectStored(texts, tabs, { isDrained = false } = {}) {
      await eventually(async () => (await stored()).length >= texts.length);
      for (const tab of tabs) {
        await online(tab);
        const saved = `Object.entries(window[new URLSearchParams(location.search).get("storage")])`;
        const isEmpty = `${saved}.every(([key, text]) => !key.startsWith("${name}") || !text.includes('"body"'))`;
        if (isDrained) await tab.waitForFunction(isEmpty, null, { polling: 100 });
        await tab.waitForFunction("client.pending.length === 0", null, { polling: 100 });
      }
      const probe = `${name} ${Math.random()}`;
      await tabs[0].evaluate(`client.send("user:witness", "${probe}")`);
      for (const tab of tabs) {
        await tab.waitForFunction(`seen.includes("${probe}")`, null, { polling: 100 });
        assert(!(await tab.evaluate("statuses")).includes("closed"));
      }
      assert.deepEqual(await stored(), texts);
    },
  };
}

async function inbox(user) {
  const response = await fetch(`${adminUrl}v1/users/${user}/inbox`, { headers: { authorization: `Bearer ${key}` } });
  return (await response.json()).events.map(({ message }) => message);
}

async function online(tab) {
  await tab.waitForFunction("window.client?.status === 'online'", null, { polling: 100 });
  return tab;
}

async function offline(tab) {
  await (await online(tab)).evaluate("client.disconnect()");
  return tab;
}

/** As a person closes it, so that the page hears `pagehide`. */
async function close(tab) {
  await Promise.all([tab.waitForEvent("close"), tab.close({ runBeforeUnload: true })]);
}

/** Returns the function that thaws it. */
async function freeze(tab) {
  // Playwright's own session keeps each page in the foreground, where it cannot freeze, and has no public way to stop.
  const session = tab._connection.toImpl(tab).delegate._mainFrameSession._client;
  await session.send("Emulation.setFocusEmulationEnabled", { enabled: false });
  await session.send("Page.setWebLifecycleState", { state: "frozen" });
  return () => session.send("Page.setWebLifecycleState", { state: "active" });
}
