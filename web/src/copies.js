// What the copies of an outbox have to know of each other.
//
// A duplicated tab starts with a copy of `sessionStorage`, and sends the copied messages once the first tab is gone.
// The gateway recognises those that it has stored. It knows nothing of one that was cancelled or refused, so the
// device and cid of such a message are noted in `localStorage`, which all tabs share.

/** @import { ClientStorage } from "./types.js" */

const KEY = "ringgate:withdrawn";
const MAX_WITHDRAWN = 1024;

/** @param {ClientStorage | undefined} storage */
export function isSessionStorage(storage) {
  // Merely reading `sessionStorage` throws where a browser blocks it, so the class is looked at first.
  const { document, Storage } = globalThis;
  return Boolean(document && Storage) && storage instanceof Storage && storage === globalThis.sessionStorage;
}

export class Copies {
  #mayExist;
  #report;

  /**
   * @param {ClientStorage | undefined} storage
   * @param {(error: unknown) => void} report
   */
  constructor(storage, report) {
    this.#mayExist = isSessionStorage(storage);
    this.#report = report;
  }

  /**
   * No copy sends the message under this cid from now on.
   * @param {string} device
   * @param {bigint | undefined} cid
   */
  withdraw(device, cid) {
    if (!this.#mayExist || cid === undefined) return;
    try {
      globalThis.localStorage.setItem(KEY, [...readLines(), `${cid} ${device}`].slice(-MAX_WITHDRAWN).join("\n"));
    } catch (error) {
      this.#report(error);
    }
  }

  /**
   * @template {{ cid?: string }} Message
   * @param {string} device
   * @param {Message[]} messages
   */
  withoutWithdrawn(device, messages) {
    const withdrawn = new Set(this.#mayExist ? readLines() : []);
    return messages.filter(({ cid }) => !withdrawn.has(`${cid} ${device}`));
  }
}

function readLines() {
  return globalThis.localStorage.getItem(KEY)?.split("\n") ?? [];
}
