// The token: fetched from the app when there is none that works, and renewed before it expires.
//
// The time that a token has left is judged by the gateway's clock, since a device's may be hours off.

import { RinggateError } from "./error.js";
import { Backoff, Timer } from "./timing.js";

/** @import { Requests } from "./requests.js" */
/** @import { Options } from "./types.js" */
/** @import { Welcome } from "./wire.js" */

/** A token is renewed this long before `exp`, or halfway there if that is later. */
const MARGIN_MS = 60_000;
/** Spares an app that keeps returning a token which is about to expire. */
const SHORTEST_WAIT_MS = 250;
/** What the first frame has room for. */
const MAX_TOKEN_LENGTH = 15 << 10;

export class Tokens {
  #source;
  #requests;
  #report;
  /** @type {string | undefined} */
  #current;
  /** @type {number | undefined} The gateway's clock less the monotonic one; absent while offline. */
  #clockOffsetMs;
  /** The gateway's clock less the device's wall clock, which unlike the monotonic one runs while the device sleeps. */
  #wallOffsetMs = 0;
  #timer = new Timer();
  #backoff = new Backoff();

  /**
   * @param {Options["token"]} source
   * @param {Requests} requests
   * @param {(error: unknown) => void} report
   */
  constructor(source, requests, report) {
    this.#source = source;
    this.#requests = requests;
    this.#report = report;
  }

  get isRenewable() {
    return typeof this.#source === "function";
  }

  async forLogin() {
    if (this.#hasExpired) this.discard();
    return (this.#current ??= await this.#fetch());
  }

  /** A device that has slept may still count as online, with its renewal far off. */
  renewIfExpired() {
    if (this.#clockOffsetMs !== undefined && this.#hasExpired) this.#timer.set(0, () => this.#renew());
  }

  discard() {
    this.#current = undefined;
  }

  /** Fetches a token, and resolves once a connection has taken it. */
  async refresh() {
    const token = await this.#fetch();
    this.#current = token;
    await this.#requests.ask(() => ({ refresh: { token: this.#current ?? token } }));
    this.#backoff.reset();
    this.#schedule();
  }

  /** @param {Welcome} welcome */
  handleWelcome(welcome) {
    this.#clockOffsetMs = Number(welcome.time_ms) - performance.now();
    this.#wallOffsetMs = Number(welcome.time_ms) - Date.now();
    this.#schedule();
  }

  /** The gateway no longer takes the current token, so the next login does not use it either. */
  handleRefreshWanted() {
    if (!this.isRenewable) return;
    this.discard();
    this.#timer.set(0, () => this.#renew());
  }

  handleDisconnected() {
    this.#clockOffsetMs = undefined;
    this.#timer.clear();
  }

  get #hasExpired() {
    return this.isRenewable && (expiryMs(this.#current ?? "") ?? Infinity) <= Date.now() + this.#wallOffsetMs;
  }

  async #fetch() {
    const source = this.#source;
    const token = typeof source === "function" ? await source() : source;
    if (typeof token === "string" && token.length <= MAX_TOKEN_LENGTH) return token;
    throw new RinggateError("BAD_TOKEN", `token: expected a string of at most ${MAX_TOKEN_LENGTH} characters`);
  }

  #schedule() {
    const expiresMs = expiryMs(this.#current ?? "");
    if (!this.isRenewable || expiresMs === undefined || this.#clockOffsetMs === undefined) return this.#timer.clear();
    const leftMs = expiresMs - (performance.now() + this.#clockOffsetMs);
    this.#timer.set(Math.max(leftMs - MARGIN_MS, leftMs / 2, SHORTEST_WAIT_MS), () => this.#renew());
  }

  #renew() {
    this.refresh().catch((error) => {
      if (this.#clockOffsetMs === undefined) return;
      this.#timer.set(this.#backoff.nextMs(), () => this.#renew());
      this.#report(error);
    });
  }
}

/** @param {string} token */
function expiryMs(token) {
  try {
    const { exp } = JSON.parse(atob(token.split(".")[1].replaceAll("-", "+").replaceAll("_", "/")));
    return typeof exp === "number" ? exp * 1000 : undefined;
  } catch {
    // The gateway judges tokens. One that cannot be read here is renewed when it says so.
    return undefined;
  }
}
