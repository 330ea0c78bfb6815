// Locks between the tabs of one site. A lock ends with its tab, and nobody ever waits for one, so a frozen tab keeps
// only what it already had.

import { tryLease } from "./leases.js";

/** @typedef {() => void} Release */

/** Without them, as in older versions of Node, a client takes itself for the only one on its storage. */
export function hasLocks() {
  return Boolean(globalThis.navigator?.locks || (globalThis.document && globalThis.indexedDB));
}

/**
 * Resolves with `undefined` if another client has the lock.
 * @param {string} name
 * @param {() => void} onLost Called if it was a lease, which has run out and been taken by another tab.
 * @returns {Promise<Release | undefined>}
 */
export async function tryLock(name, onLost) {
  if (!hasLocks()) return () => {};
  // Browsers give Web Locks only to https and localhost.
  return globalThis.navigator.locks ? tryWebLock(name) : tryLease(name, onLost);
}

/**
 * @param {string} name
 * @returns {Promise<Release | undefined>}
 */
function tryWebLock(name) {
  return new Promise((resolve) => {
    const hold = (/** @type {Lock | null} */ lock) =>
      lock ? new Promise((release) => resolve(() => release(undefined))) : resolve(undefined);
    // A sandboxed frame is refused all locks. It shares no storage with other tabs either.
    globalThis.navigator.locks.request(name, { ifAvailable: true }, hold).catch(() => resolve(() => {}));
  });
}
