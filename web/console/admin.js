// Requests to the admin port, and the API key that they carry.

const KEY_ITEM = "ringgate-api-key";
const TIMEOUT_MS = 10_000;

export function hasKey() {
  return sessionStorage.getItem(KEY_ITEM) !== null;
}

/** @param {string} key */
export function keepKey(key) {
  sessionStorage.setItem(KEY_ITEM, key);
}

export function forgetKey() {
  sessionStorage.removeItem(KEY_ITEM);
}

/**
 * The JSON of a route behind the key. It throws the gateway's reason for a refusal.
 * @param {"GET" | "POST"} method
 * @param {string} path
 */
export async function call(method, path) {
  const headers = { authorization: `Bearer ${sessionStorage.getItem(KEY_ITEM)}` };
  const response = await fetch(path, { method, headers, cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.reason);
  return answer;
}

/**
 * The text of a route that needs no key, whatever its status.
 * @param {string} path
 */
export async function readText(path) {
  return (await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) })).text();
}
