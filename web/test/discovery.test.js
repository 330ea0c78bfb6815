// Discovery's rules that need a moved clock. The rest run against real gateways, by puppet.js.

import assert from "node:assert/strict";
import { test } from "node:test";

import { World, problem, settle } from "./world.js";

const list = (...hosts) => JSON.stringify({ gateways: hosts.map((host) => ({ address: `${host}:1`, tls: false })) });

/** Its `answer` is the body of the next lists; without one, asking hangs. */
class Fleet extends World {
  asked = [];
  reasons = [];

  constructor(t, answer, options) {
    const onStatus = (status, reason) => reason && this.reasons.push(reason.message);
    super(t, { url: undefined, discover: "http://fleet.test", onStatus, ...options });
    this.answer = answer;
    t.mock.method(globalThis, "fetch", async (url, { signal }) => {
      this.asked.push(String(url));
      if (this.answer !== undefined) return new Response(this.answer);
      return new Promise((_, reject) => signal.addEventListener("abort", () => reject(signal.reason)));
    });
  }

  get tried() {
    return this.sockets.map(({ url }) => new URL(url).hostname).join("");
  }

  /** Lets time pass until the next socket opens. Returns how much. */
  async waitMs() {
    const startMs = this.nowMs;
    await settle();
    while (!this.socket || this.socket.isClosed) await this.advance(10);
    return this.nowMs - startMs;
  }
}

test("a gateway that refuses, is full or drains costs a short wait, and only a whole list a backoff", async (t) => {
  t.mock.method(Math, "random", () => 1);
  const world = new Fleet(t, list("a", "b", "c", "d"));
  await world.waitMs();
  for (const backoffMs of [250, 500, 1000]) {
    world.cut();
    const waits = [await world.waitMs()];
    for (const code of ["FULL", "DRAINING", "FULL"]) {
      await world.say({ goodbye: problem(code, "RETRY", 1000) });
      waits.push(await world.waitMs());
    }
    assert.deepEqual(waits, [250, 250, 250, 1000 + backoffMs]);
  }
  assert.equal(world.tried, "abcdabcdabcda");
  assert.deepEqual(world.asked, Array(4).fill("http://fleet.test/v1/gateways"));
});

test("a gateway that hangs does not make the list old", async (t) => {
  const world = new Fleet(t, list("a", "b"));
  await world.advance(20_250);
  assert.deepEqual([world.tried, world.asked.length], ["ab", 1]);
});

test("an old list is asked for again, and serves on if that hangs", async (t) => {
  const world = new Fleet(t, list("a", "b", "c"));
  const stay = async (ms) => {
    await world.welcome({ heartbeat: { interval_ms: 1e9, retry_interval_ms: 1, retries: 0 } });
    await world.advance(ms);
    world.cut();
    await world.waitMs();
  };
  await stay(5000);
  assert.deepEqual([world.tried, world.asked.length], ["ab", 1]);
  world.answer = list("b", "d", "e");
  await stay(11_000);
  world.answer = undefined;
  await stay(11_000);
  assert.deepEqual([world.tried, world.asked.length], ["abde", 3]);
  assert.match(world.reasons.at(-1), /discovery at http:\/\/fleet.test\/v1\/gateways failed: no answer came/);
});

test("an address that is more than a host and a port is never dialled", async (t) => {
  const world = new Fleet(t, list("a/b?"), { discover: "http://fleet.test/eu?key=secret" });
  await world.advance(1000);
  assert.deepEqual([world.tried, world.asked[0]], ["", "http://fleet.test/eu?key=secret"]);
  assert.match(world.reasons[0], /^discovery at http:\/\/fleet.test\/eu failed: the answer is not a list/);
});

test("a token that cannot be had is asked for with the usual backoff, whatever is left of the list", async (t) => {
  t.mock.method(Math, "random", () => 1);
  let calls = 0;
  const world = new Fleet(t, list("a", "b"), { token: () => (calls++ ? Promise.reject(new Error("away")) : "t") });
  await world.waitMs();
  await world.say({ goodbye: problem("EXPIRED", "NEW_TOKEN") });
  await world.advance(250 + 500 + 1000);
  assert.equal(calls, 4);
});

test("closing ends a request for a list, and leaves no timer", async (t) => {
  const world = new Fleet(t, undefined);
  await settle();
  await world.client.close();
  await settle();
  assert.deepEqual([world.asked.length, world.hasTimers, world.reasons], [1, false, []]);
});

test("the options name one gateway or one discovery URL", (t) => {
  for (const discover of ["ws://fleet.test", "fleet.test", "http://", "http://ana:secret@fleet.test", 7]) {
    assert.throws(() => new World(t, { url: undefined, discover }), /^TypeError: discover: expected/);
  }
  assert.throws(() => new World(t, { discover: "http://fleet.test" }), /not both/);
});
