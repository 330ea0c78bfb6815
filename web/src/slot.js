// One key of the app's storage.
//
// Invariants:
// - Writes run one at a time, and each holds the state at its start, so the changes of a busy moment share one.
// - Nothing is written unless the key has been read, so what an earlier run left is not overwritten unseen.

/** @import { ClientStorage } from "./types.js" */

/** @template State */
export class Slot {
  #storage;
  #key;
  #snapshot;
  #report;
  #isLoaded = false;
  /** @type {Promise<void>} */
  #latest = Promise.resolve();
  #isQueued = false;

  /**
   * @param {ClientStorage | undefined} storage
   * @param {string} key
   * @param {() => State} snapshot
   * @param {(error: unknown) => void} report
   */
  constructor(storage, key, snapshot, report) {
    this.#storage = storage;
    this.#key = key;
    this.#snapshot = snapshot;
    this.#report = report;
  }

  /** @param {(state: State) => void} restore Called if the key has a value. */
  load(restore) {
    const loading = (async () => {
      const text = await this.#storage?.getItem(this.#key);
      if (text) restore(JSON.parse(text));
      this.#isLoaded = true;
    })();
    this.#latest = loading.catch(() => {});
    return loading;
  }

  /** Resolves once the present state is written, or the failure to write it has been reported. */
  save() {
    if (this.#storage && !this.#isQueued) {
      this.#isQueued = true;
      this.#latest = this.#latest.then(() => this.#write()).catch(this.#report);
    }
    return this.#latest;
  }

  /** Resolves once the writes asked for so far have ended. */
  idle() {
    return this.#latest;
  }

  async #write() {
    this.#isQueued = false;
    if (this.#isLoaded) await this.#storage?.setItem(this.#key, JSON.stringify(this.#snapshot()));
  }
}
