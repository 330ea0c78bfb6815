// Finds a connection that has died in silence, as when a phone changes networks, long before the heartbeat would.
//
// A client that waits for an answer and hears nothing sends a ping. If it still hears nothing, it gives up.

import { Timer } from "./timing.js";

const QUIET_MS = 4000;
/** How long a ping is given. */
export const PATIENCE_MS = 8000;
const LONGEST_PATIENCE_MS = 128_000;

export class Probe {
  #ping;
  #giveUp;
  #timer = new Timer();
  #owesPong = false;
  /** Whether the timer is the one that gives up. */
  #isLastWait = false;
  #quietSinceMs = 0;
  /** It doubles with each connection given up. Otherwise a large frame could never cross a very slow link. */
  #patienceMs = PATIENCE_MS;

  /**
   * @param {() => void} ping
   * @param {() => void} giveUp
   */
  constructor(ping, giveUp) {
    this.#ping = ping;
    this.#giveUp = giveUp;
  }

  /** The gateway owes an answer. */
  expect() {
    if (this.#timer.isSet) return;
    this.#quietSinceMs = performance.now();
    this.#timer.set(QUIET_MS, () => this.test());
  }

  /** Pings now, unless a ping is being waited for. */
  test() {
    if (this.#isLastWait) return;
    if (!this.#timer.isSet) this.#quietSinceMs = performance.now();
    this.#owesPong = this.#isLastWait = true;
    this.#timer.set(this.#patienceMs, () => {
      this.#patienceMs = Math.min(this.#patienceMs * 2, LONGEST_PATIENCE_MS);
      this.#giveUp();
    });
    this.#ping();
  }

  /** @param {{ pong?: object, sent?: object }} frame */
  handleFrame({ pong, sent }) {
    const wasPrompt = this.#timer.isSet && performance.now() - this.#quietSinceMs < QUIET_MS;
    if (wasPrompt && (pong || sent)) this.#patienceMs = PATIENCE_MS;
    // Any other frame may have waited in a buffer since before the link died.
    const owesPong = this.#owesPong && !pong;
    this.stop();
    this.#owesPong = owesPong;
    if (owesPong) this.expect();
  }

  stop() {
    this.#timer.clear();
    this.#owesPong = this.#isLastWait = false;
  }
}
