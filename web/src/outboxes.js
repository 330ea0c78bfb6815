// The outboxes in the app's storage, and which of them a client may use.
//
// Tabs share `localStorage`, and a duplicated tab has a copy of `sessionStorage`. So the storage holds an outbox for
// each tab that was open at one time, each with a device of its own, under numbered keys.
//
// Invariants:
// - An outbox is written and sent only by the client that holds its lock. The lock is named by the outbox's `id` and
//   not by its key, so that it covers the copies in other tabs too.
// - A key keeps its `id` for good, except those that pages leave their first sends under.

import { Copies, isSessionStorage, isWebStorage } from "./copies.js";
import { RinggateError } from "./error.js";
import { hasLocks, tryLock } from "./locks.js";
import { randomName } from "./names.js";
import { greater } from "./wire.js";

/** @import { Options } from "./types.js" */
/** @import { Body } from "./wire.js" */

/**
 * Apps hold these, so every field that was ever written stays readable.
 * @typedef {object} SavedOutbox
 * @property {string} id Version 0.1.0 saved none, and its `device` serves.
 * @property {string} device
 * @property {string} [user]
 * @property {string} newest The newest cid that was given out. Cids follow the clock, so it also dates the last use.
 * @property {{ to: string, body: Body, cid?: string }[]} unsent
 */

/** @typedef {{ key: string, saved: SavedOutbox, release: () => void }} LockedOutbox */

/** Twice the devices that a user may have online. */
const MAX_OUTBOXES = 64;
const MAX_LEFT_OUTBOXES = 8;
/** It is in the names of the locks that concern only this page. */
const PAGE_NAME = randomName();

export class Outboxes {
  #options;
  #prefix;
  #keys;
  /** Of the outboxes that `leave` saves. No client takes one of these for its own. */
  #leftKeys;
  #copies;

  /**
   * @param {Options} options
   * @param {string} prefix
   * @param {(error: unknown) => void} report
   */
  constructor(options, prefix, report) {
    this.#options = options;
    this.#prefix = prefix;
    const length = options.storage && hasLocks() ? MAX_OUTBOXES : 1;
    this.#keys = Array.from({ length }, (_, index) => `${prefix}:outbox${index ? `:${index + 1}` : ""}`);
    const leftLength = this.areSeveral && isWebStorage(options.storage) ? MAX_LEFT_OUTBOXES : 0;
    this.#leftKeys = Array.from({ length: leftLength }, (_, index) => `${prefix}:left:${index + 1}`);
    this.#copies = new Copies(options.storage, report);
  }

  /** Whether there can be others than the client's own. */
  get areSeveral() {
    return this.#keys.length > 1;
  }

  /**
   * The outbox for a new client: the free one that was used last, or else a new one.
   * @param {() => void} onLost
   * @returns {Promise<LockedOutbox>}
   */
  async lockOwn(onLost) {
    if (!this.#options.storage) return { key: "", saved: this.#blank(0n), release() {} };
    const found = await this.#readAll(this.#keys);
    found.sort((one, other) => Number(BigInt(other.saved.newest) - BigInt(one.saved.newest)));
    for (const { key, saved } of found.filter(({ saved }) => !this.#copies.isOutdated(saved))) {
      const locked = await this.#lock(key, saved.id, onLost);
      if (locked) return locked;
    }
    const blank = this.#blank(BigInt(found[0]?.saved.newest ?? 0));
    for (const key of this.#keys.filter((key) => !found.some((outbox) => outbox.key === key))) {
      const locked = await this.#lock(key, blank.id, onLost, blank);
      if (locked) return locked;
    }
    throw new RinggateError("FULL", `${MAX_OUTBOXES} clients are using it already`);
  }

  /**
   * An outbox with unsent messages that no client holds, if there is one.
   * @param {Set<string>} except Keys to pass over.
   * @param {(key: string) => void} onLost
   */
  async lockOrphan(except, onLost) {
    const keys = [...this.#leftKeys, ...this.#keys].filter((key) => !except.has(key));
    for (const { key, saved } of await this.#readAll(keys)) {
      if (saved.unsent.length === 0) continue;
      const locked = await this.#lock(key, saved.id, () => onLost(key));
      if (locked) return locked;
    }
    return undefined;
  }

  /**
   * Saves sends at once as an orphaned outbox, since a page that is going cannot wait for a lock. False if there is no room.
   * @param {{ to: string, body: Body }[]} messages
   */
  leave(messages) {
    const storage = /** @type {Storage} */ (this.#options.storage);
    const key = this.#leftKeys.find((key) => !JSON.parse(storage.getItem(key) ?? "{}").unsent?.length);
    if (!key) return false;
    const blank = this.#blank(0n);
    const unsent = messages.map((message, index) => ({ ...message, cid: String(BigInt(blank.newest) + BigInt(index)) }));
    storage.setItem(key, JSON.stringify({ ...blank, unsent }));
    return true;
  }

  /**
   * The key has a lock too, since tabs see it unused when they start together or after the app has cleared the storage.
   * In `sessionStorage` that lock is the page's.
   * @param {string} key
   * @param {string} id
   * @param {() => void} onLost
   * @param {SavedOutbox} [blank] What it is if nothing is saved under the key.
   * @returns {Promise<LockedOutbox | undefined>}
   */
  async #lock(key, id, onLost, blank) {
    const releaseKey = await tryLock(isSessionStorage(this.#options.storage) ? `${key}:${PAGE_NAME}` : key, onLost);
    const releaseId = releaseKey && (await tryLock(`${this.#prefix}:${id}`, onLost));
    const release = () => {
      releaseId?.();
      releaseKey?.();
    };
    try {
      // Its last holder may have written it since it was first read.
      const saved = releaseId && ((await this.#read(key)) ?? blank);
      if (saved?.id === id) return { key, saved, release };
    } catch (error) {
      release();
      throw error;
    }
    return void release();
  }

  /**
   * @param {bigint} newest The newest cid of the other outboxes.
   * @returns {SavedOutbox}
   */
  #blank(newest) {
    const { device, user } = this.#options;
    const id = `js-${randomName()}`;
    return { id, device: device ?? id, user, newest: String(greater(newest + 1n, BigInt(Date.now()))), unsent: [] };
  }

  /** @param {string[]} keys */
  async #readAll(keys) {
    const all = await Promise.all(keys.map((key) => this.#read(key)));
    return all.flatMap((saved, index) => (saved ? [{ key: keys[index], saved }] : []));
  }

  /**
   * @param {string} key
   * @returns {Promise<SavedOutbox | undefined>}
   */
  async #read(key) {
    const text = await this.#options.storage?.getItem(key);
    if (!text) return undefined;
    const { device, id = device, user, newest = "0", unsent } = JSON.parse(text);
    if (user !== this.#options.user) throw new Error("it belongs to another user; give each user their own storageKey");
    if (device !== (this.#options.device ?? device)) {
      throw new Error(`it belongs to the device "${device}"; give each device its own storageKey`);
    }
    return { id, device, user, newest, unsent };
  }
}
