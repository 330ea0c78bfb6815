// Locks for pages that have no Web Locks. A lease is a record in IndexedDB, whose transactions are atomic across tabs,
// and its holder renews it. A page that is going cannot wait for a transaction, so it ends its leases with a note in
// `localStorage`.

import { randomName } from "./names.js";

/** @typedef {{ name: string, holder: string, renewedMs: number }} Lease */

const DATABASE = "ringgate";
const TABLE = "leases";
/** A hidden tab's timers may run only once a minute. */
const LEASE_MS = 150_000;
const RENEW_MS = 10_000;
const NOTE_PREFIX = "ringgate:lease-ended:";

/** @type {Promise<IDBDatabase> | undefined} */
let opening;
/** @type {Promise<unknown> | undefined} Set when the page is left. It resolves if the page comes back. */
let comingBack;

globalThis.addEventListener?.("pagehide", () => {
  comingBack = new Promise((resolve) => globalThis.addEventListener("pageshow", resolve, { once: true }));
});

/**
 * Resolves with the function that ends the lease, or with `undefined` if another client has it.
 * @param {string} name
 * @param {() => void} onLost Called if the lease has run out and another client has taken it.
 * @returns {Promise<(() => void) | undefined>}
 */
export async function tryLease(name, onLost) {
  // A page still runs for a moment after it has been left, and nothing would end a lease that it took then.
  await comingBack;
  const holder = randomName();
  const listening = new AbortController();
  const options = { signal: listening.signal };
  let isWanted = true;
  const end = () => {
    isWanted = false;
    noteEnd(holder);
  };
  globalThis.addEventListener("pagehide", end, options);
  if (!(await take(name, holder, () => isWanted))) return void listening.abort();
  if (!isWanted) {
    listening.abort();
    return tryLease(name, onLost);
  }

  const renew = async () => {
    isWanted = true;
    if (!(await take(name, holder, () => isWanted))) onLost();
  };
  const renewals = setInterval(renew, RENEW_MS);
  globalThis.addEventListener("pageshow", renew, options);
  return () => {
    clearInterval(renewals);
    listening.abort();
    end();
  };
}

/**
 * Takes or renews a lease, and deletes all that have ended. Resolves with false if another holder has it.
 * @param {string} name
 * @param {string} holder
 * @param {() => boolean} isWanted The holder may end it while the transaction waits.
 * @returns {Promise<boolean>}
 */
async function take(name, holder, isWanted) {
  try {
    const table = (await (opening ??= open())).transaction(TABLE, "readwrite").objectStore(TABLE);
    /** @type {Lease[]} */
    const leases = await resultOf(table.getAll());
    if (!isWanted()) return true;
    forgetNotes(holder);
    const ended = leases.filter(hasEnded);
    for (const lease of ended) table.delete(lease.name);
    if (leases.some((lease) => lease.name === name && lease.holder !== holder && !ended.includes(lease))) return false;
    await resultOf(table.put({ name, holder, renewedMs: Date.now() }));
  } catch {
    // A browser that refuses IndexedDB must stop no send. The client then counts as the only one.
    opening = undefined;
  }
  return true;
}

/** @param {Lease} lease */
function hasEnded({ holder, renewedMs }) {
  return Math.abs(Date.now() - renewedMs) > LEASE_MS || globalThis.localStorage.getItem(noteKey(holder)) !== null;
}

/** @param {string} holder */
function noteEnd(holder) {
  try {
    globalThis.localStorage.setItem(noteKey(holder), String(Date.now()));
  } catch {
    // The storage is full, so the lease has to run out.
  }
}

/**
 * Removes the notes of leases that have run out anyway, and that of `holder`, whose page has come back. A note does not
 * go with its lease, since the transaction that deletes the lease is lost if its page is left.
 * @param {string} holder
 */
function forgetNotes(holder) {
  const { localStorage } = globalThis;
  for (const key of Object.keys(localStorage ?? {}).filter((key) => key.startsWith(NOTE_PREFIX))) {
    const isOld = Math.abs(Date.now() - Number(localStorage.getItem(key))) > LEASE_MS;
    if (isOld || key === noteKey(holder)) localStorage.removeItem(key);
  }
}

/** @param {string} holder */
function noteKey(holder) {
  return NOTE_PREFIX + holder;
}

function open() {
  const request = globalThis.indexedDB.open(DATABASE);
  request.onupgradeneeded = () => request.result.createObjectStore(TABLE, { keyPath: "name" });
  return resultOf(request);
}

/**
 * @template Result
 * @param {IDBRequest<Result>} request
 * @returns {Promise<Result>}
 */
function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
