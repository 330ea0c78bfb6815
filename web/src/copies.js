// What the copies of an outbox have to know of each other.
//
// A duplicated tab starts with a copy of `sessionStorage`, and sends the copied messages once the first tab is gone.
// The gateway recognises those that it has stored. It knows nothing of one that was cancelled or refused, so the
// device and cid of such a message are noted in `localStorage`, which all tabs share.
//
// The newest cid of each outbox is noted there too. A tab whose copy is older must not keep the outbox's lock for good,
// or the tab with the newer copy could never send its messages.

/** @import { ClientStorage } from "./types.js" */

/** Each holds lines of a cid and a name. */
const WITHDRAWN = { key: "ringgate:withdrawn", maxLines: 1024 };
const NEWEST = { key: "ringgate:newest", maxLines: 64 };

/** @param {ClientStorage | undefined} storage */
export function isWebStorage(storage) {
  const { document, Storage } = globalThis;
  return Boolean(document && Storage) && storage instanceof Storage;
}

/** @param {ClientStorage | undefined} storage */
export function isSessionStorage(storage) {
  // Merely reading `sessionStorage` throws where a browser blocks it, so the class is looked at first.
  return isWebStorage(storage) && storage === globalThis.sessionStorage;
}

export class Copies {
  #mayExist;
  #report;

  /**
   * @param {ClientStorage | undefined} storage
   * @param {(error: unknown) => void} report
   */
  constructor(storage, report) {
    // A browser can have `localStorage` turned off, which makes it null.
    this.#mayExist = isSessionStorage(storage) && Boolean(globalThis.localStorage);
    this.#report = report;
  }

  /**
   * No copy sends the message under this cid from now on.
   * @param {string} device
   * @param {bigint | undefined} cid
   */
  withdraw(device, cid) {
    if (cid !== undefined) this.#write(WITHDRAWN, [...this.#read(WITHDRAWN), `${cid} ${device}`]);
  }

  /**
   * @template {{ cid?: string }} Message
   * @param {string} device
   * @param {Message[]} messages
   */
  withoutWithdrawn(device, messages) {
    const withdrawn = new Set(this.#read(WITHDRAWN));
    return messages.filter(({ cid }) => !withdrawn.has(`${cid} ${device}`));
  }

  /**
   * @param {string} id The outbox's.
   * @param {bigint} cid
   */
  noteNewest(id, cid) {
    this.#write(NEWEST, [...this.#read(NEWEST).filter((line) => !line.endsWith(` ${id}`)), `${cid} ${id}`]);
  }

  /**
   * Whether another copy of this outbox has been given a message since.
   * @param {{ id: string, newest: string }} outbox
   */
  isOutdated({ id, newest }) {
    return this.#read(NEWEST).some((line) => line.endsWith(` ${id}`) && parseInt(line) > Number(newest));
  }

  /** @param {{ key: string }} list */
  #read({ key }) {
    return (this.#mayExist && globalThis.localStorage.getItem(key)?.split("\n")) || [];
  }

  /**
   * @param {{ key: string, maxLines: number }} list
   * @param {string[]} lines
   */
  #write({ key, maxLines }, lines) {
    if (!this.#mayExist) return;
    try {
      globalThis.localStorage.setItem(key, lines.slice(-maxLines).join("\n"));
    } catch (error) {
      this.#report(error);
    }
  }
}
