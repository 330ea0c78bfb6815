// A client on scripted sockets and a clock that the test moves, for what a real gateway cannot be made to do on cue.

import { setImmediate as settle } from "node:timers/promises";

import { Client } from "../src/index.js";

export { settle };

export class World {
  sockets = [];
  errors = [];
  nowMs = 0;
  #timers = new Set();

  constructor(test, options = {}) {
    test.mock.method(performance, "now", () => this.nowMs);
    test.mock.method(globalThis, "clearTimeout", (timer) => void this.#timers.delete(timer));
    test.mock.method(globalThis, "setTimeout", (action, delayMs) => {
      const timer = { action, dueMs: this.nowMs + delayMs };
      this.#timers.add(timer);
      return timer;
    });
    // A new run stands for a crash, which would end its locks. Newer versions of Node have Web Locks.
    if (globalThis.navigator?.locks) test.mock.getter(globalThis.navigator, "locks", () => undefined);
    this.start(options);
  }

  /** A new run of the app. */
  start(options) {
    const { sockets } = this;
    class WebSocket {
      readyState = 1;
      frames = [];
      constructor(url) {
        this.url = url;
        sockets.push(this);
      }
      send(text) {
        this.frames.push(JSON.parse(text));
      }
      close() {
        this.isClosed = true;
      }
    }
    this.#timers.clear();
    const given = { user: "ana", ...options };
    const onError = (error) => this.errors.push(error);
    this.client = new Client({ url: "ws://gateway.test/ws", token: "token", WebSocket, onError, ...given });
  }

  get socket() {
    return this.sockets.at(-1);
  }

  get hasTimers() {
    return this.#timers.size > 0;
  }

  /** Lets time pass until the client connects, and welcomes it. Returns its `Hello`. */
  async welcome(fields) {
    await settle();
    while (!this.socket || this.socket.isClosed) await this.advance(100);
    this.socket.onopen();
    const [hello] = this.take("hello");
    const cursor = hello.cursor ?? "0";
    const welcome = { user: "ana", epoch: "one", cursor, head: "100", last_cid: "0", window: 256, time_ms: "0" };
    await this.say({ welcome: { ...welcome, ...fields } });
    return hello;
  }

  async say(...frames) {
    for (const frame of frames) this.socket.onmessage({ data: JSON.stringify(frame) });
    await settle();
  }

  cut() {
    this.socket.onclose();
  }

  /** Removes and returns the frames of one kind that the newest socket has sent, each with its `request`. */
  take(kind) {
    const taken = this.socket.frames.filter((frame) => kind in frame);
    this.socket.frames = this.socket.frames.filter((frame) => !(kind in frame));
    return taken.map(({ request, ...frame }) => ({ ...frame[kind], ...(request && { request }) }));
  }

  async advance(ms) {
    const untilMs = this.nowMs + ms;
    for (;;) {
      await settle();
      const [next] = [...this.#timers].sort((one, other) => one.dueMs - other.dueMs);
      if (!next || next.dueMs > untilMs) break;
      this.#timers.delete(next);
      this.nowMs = next.dueMs;
      next.action();
    }
    this.nowMs = untilMs;
  }
}

export function event(seq, prevSeq = seq - 1) {
  return { event: { seq: String(seq), prev_seq: String(prevSeq), message: { text: `event ${seq}` } } };
}

export function problem(code, advice, retryAfterMs = 0) {
  return { code, reason: code, advice, retry_after_ms: retryAfterMs };
}

export function memoryStorage() {
  const items = new Map();
  return { items, getItem: (key) => items.get(key), setItem: (key, value) => items.set(key, value) };
}
