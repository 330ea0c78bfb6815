// The outboxes in the app's storage, and which of them a client may use.
//
// Tabs share `localStorage`, and a duplicated tab has a copy of `sessionStorage`. So the storage holds an outbox for
// each tab that was open at one time, each with a device of its own, under numbered keys.
//
// Invariants:
// - An outbox is written and sent only by the client that holds its lock. The lock is named by the outbox's `id` and
//   not by its key, so that it covers the copies in other tabs too.
// - A key keeps its `id` for good.

import { isSessionStorage } from "./copies.js";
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
/** It is in the names of the locks that concern only this page. */
const PAGE_NAME = randomName();

export class Outboxes {
  #options;
  #prefix;
  #keys;

  /**
   * @param {Options} options
   * @param {string} prefix
   */
  constructor(options, prefix) {
    this.#options = options;
    this.#prefix = prefix;
    const length = options.storage && hasLocks() ? MAX_OUTBOXES : 1;
    this.#keys = Array.from({ length }, (_, index) => `${prefix}:outbox${index ? `:${index + 1}` : ""}`);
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
    const found = await this.#readAll();
    found.sort((one, other) => Number(BigInt(other.saved.newest) - BigInt(one.saved.newest)));
    for (const { key, saved } of found) {
      const locked = await this.#lock(key, saved.id, onLost);
      if (locked) return locked;
    }
    const blank = this.#blank(BigInt(found[0]?.saved.newest ?? 0));
    for (const key of this.#keys.filter((key) => !found.some((outbox) => outbox.key === key))) {
      const locked = await this.#create(key, blank, onLost);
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
    for (const { key, saved } of await this.#readAll(except)) {
      if (saved.unsent.length === 0) continue;
      const locked = await this.#lock(key, saved.id, () => onLost(key));
      if (locked) return locked;
    }
    return undefined;
  }

  /**
   * @param {string} key
   * @param {string} id
   * @param {() => void} onLost
   * @param {SavedOutbox} [blank] What it is if nothing is saved under the key.
   * @returns {Promise<LockedOutbox | undefined>}
   */
  async #lock(key, id, onLost, blank) {
    const release = await tryLock(`${this.#prefix}:${id}`, onLost);
    if (!release) return undefined;
    try {
      // Its last holder may have written it since it was first read.
      const saved = (await this.#read(key)) ?? blank;
      if (saved?.id === id) return { key, saved, release };
    } catch (error) {
      release();
      throw error;
    }
    return void release();
  }

  /**
   * Tabs that start together see the same key unused, so the key has a lock too. In `sessionStorage` it is the page's.
   * @param {string} key
   * @param {SavedOutbox} blank
   * @param {() => void} onLost
   * @returns {Promise<LockedOutbox | undefined>}
   */
  async #create(key, blank, onLost) {
    const releaseKey = await tryLock(isSessionStorage(this.#options.storage) ? `${key}:${PAGE_NAME}` : key, onLost);
    if (!releaseKey) return undefined;
    let locked;
    try {
      locked = await this.#lock(key, blank.id, onLost, blank);
    } finally {
      if (!locked) releaseKey();
    }
    if (!locked) return undefined;
    const releaseId = locked.release;
    const release = () => {
      releaseId();
      releaseKey();
    };
    return { ...locked, release };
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

  /** @param {Set<string>} except */
  async #readAll(except = new Set()) {
    const keys = this.#keys.filter((key) => !except.has(key));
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
