// Waiting: a timer that can be set again, and how long to wait before another try.

const FIRST_BACKOFF_MS = 250;
const LONGEST_BACKOFF_MS = 20_000;
/** `setTimeout` fires at once for anything longer. */
const LONGEST_TIMEOUT_MS = 2 ** 31 - 1;

export class Timer {
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #handle;
  #dueMs = 0;

  get isSet() {
    return this.#handle !== undefined;
  }

  get leftMs() {
    return this.isSet ? this.#dueMs - performance.now() : Infinity;
  }

  /**
   * Replaces what was set before.
   * @param {number} delayMs
   * @param {() => void} action
   */
  set(delayMs, action) {
    this.clear();
    this.#dueMs = performance.now() + delayMs;
    const fire = () => {
      this.#handle = undefined;
      action();
    };
    this.#handle = setTimeout(fire, Math.min(Math.max(delayMs, 0), LONGEST_TIMEOUT_MS));
  }

  clear() {
    clearTimeout(this.#handle);
    this.#handle = undefined;
  }
}

/** Waits drawn from a range that doubles, so that a crowd which failed together does not return together. */
export class Backoff {
  #rangeMs = FIRST_BACKOFF_MS;

  nextMs() {
    const waitMs = draw(this.#rangeMs);
    this.#rangeMs = Math.min(this.#rangeMs * 2, LONGEST_BACKOFF_MS);
    return waitMs;
  }

  /** As short as the first, and the range does not grow. */
  shortMs() {
    return draw(FIRST_BACKOFF_MS);
  }

  reset() {
    this.#rangeMs = FIRST_BACKOFF_MS;
  }
}

/** @param {number} rangeMs */
function draw(rangeMs) {
  return (rangeMs * (1 + 7 * Math.random())) / 8;
}
