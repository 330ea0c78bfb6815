// The heartbeat: a ping each interval, a few more while no pong comes, then a new connection.

import { Timer } from "./timing.js";

/** @import { Heartbeat } from "./wire.js" */

const DEFAULT_RULES = { interval_ms: 180_000, retry_interval_ms: 20_000, retries: 5 };

export class Pings {
  #ping;
  #giveUp;
  #rules = DEFAULT_RULES;
  #timer = new Timer();

  /**
   * @param {() => void} ping
   * @param {() => void} giveUp
   */
  constructor(ping, giveUp) {
    this.#ping = ping;
    this.#giveUp = giveUp;
  }

  /** @param {Heartbeat} [rules] */
  start(rules) {
    this.#rules = rules && rules.interval_ms > 0 && rules.retry_interval_ms > 0 ? rules : DEFAULT_RULES;
    this.handlePong();
  }

  handlePong() {
    this.#timer.set(this.#rules.interval_ms, () => this.#probe(0));
  }

  stop() {
    this.#timer.clear();
  }

  /** @param {number} unanswered */
  #probe(unanswered) {
    if (unanswered > this.#rules.retries) return this.#giveUp();
    this.#timer.set(this.#rules.retry_interval_ms, () => this.#probe(unanswered + 1));
    this.#ping();
  }
}
