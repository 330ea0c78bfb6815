// Requests to the admin port, and the API key that they carry.

const KEY_ITEM = "ringgate-api-key";
const TIMEOUT_MS = 10_000;

export function hasKey() {
  return sessionStorage.getItem(KEY_ITEM) !== null;
}

/**
 * A key is printable ASCII. So the curly quotes and invisible marks that a document puts around one are no part of it.
 * @param {string} pasted
 */
export function keepKey(pasted) {
  const around = /^[\s\p{Cf}\p{Pi}\p{Pf}„‚]+|[\s\p{Cf}\p{Pi}\p{Pf}]+$/gu;
  sessionStorage.setItem(KEY_ITEM, pasted.replace(around, ""));
}

export function forgetKey() {
  sessionStorage.removeItem(KEY_ITEM);
}

/**
 * The JSON of a route behind the key. What it throws is worded for the page.
 * @param {"GET" | "POST" | "PUT" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export async function call(method, path, body) {
  const key = sessionStorage.getItem(KEY_ITEM) ?? "";
  const stray = key.match(/[^ -~]/u)?.[0];
  if (stray) {
    const code = stray.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0");
    throw new Error(`this is not the API key: no key has the character U+${code}; copy it from \`ringgate api-key\``);
  }
  const headers = { authorization: `Bearer ${key}` };
  const { status, text } = await request(path, { method, headers, body: body && JSON.stringify(body) });
  const answer = parseJson(text);
  if (status === 200 && answer) return answer;
  if (status === 401 && /^["'`].*["'`]$/.test(key)) throw new Error("this is not the API key; leave out the quotes");
  const reason = answer?.reason ?? `something other than the gateway has answered, with HTTP ${status}`;
  throw new Error(reason, { cause: answer?.code });
}

/**
 * The start of the routes for one user.
 * @param {string} user
 */
export function userPath(user) {
  if (user === "." || user === "..") throw new Error("a browser cannot put this id into a URL");
  return `v1/users/${encodeURIComponent(user)}`;
}

/**
 * The text of a route that needs no key, whatever its status.
 * @param {string} path
 */
export async function readText(path) {
  return (await request(path)).text;
}

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  try {
    const response = await fetch(path, { ...options, cache: "no-store", signal });
    return { status: response.status, text: await response.text() };
  } catch (cause) {
    const what = signal.aborted ? `has not answered in ${TIMEOUT_MS / 1000} s` : "cannot be reached";
    throw new Error(`the gateway at ${location.host} ${what}; is \`ringgate serve\` running?`, { cause });
  }
}

/** @param {string} text */
function parseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
