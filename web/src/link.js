// The connection: finding its gateway, opening it, logging in, the heartbeat, and opening another when it ends.
//
// Invariant: a socket that has been given up is never heard again, so the end of each is reported once.

import { RinggateError, errorOf } from "./error.js";
import { Pings } from "./pings.js";
import { Backoff, Timer } from "./timing.js";
import { SUBPROTOCOL, decodeFrame, encodeFrame } from "./wire.js";

/** @import { Tokens } from "./tokens.js" */
/** @import { Options, Status } from "./types.js" */
/** @import { Problem, ServerFrame } from "./wire.js" */

/**
 * @typedef {object} Owner
 * @property {() => object} hello The fields that name the device and its cursor.
 * @property {(frame: ServerFrame) => void} handleFrame From `Welcome` on.
 * @property {(status: Status, reason?: RinggateError) => void} handleStatus For `connecting` and `offline`.
 * @property {(reason: RinggateError) => void} handleFinalGoodbye
 * @property {(error: unknown) => void} report
 */

const VERSION = 1;
/** How long fetching a token, finding a gateway, connecting and logging in may take together. */
const LOGIN_TIMEOUT_MS = 20_000;
/** How long a closing handshake is waited for. */
const CLOSE_TIMEOUT_MS = 2000;
const MAX_UNWRITTEN_BYTES = 1 << 20;

const DEFAULT_LIST_PATH = "/v1/gateways";
/** It leaves most of a login's time to the gateway. */
const ASK_TIMEOUT_MS = 5000;
const LIST_FRESH_MS = 10_000;
/** Far above any true list, which leaves room for new fields. */
const MAX_LIST_BYTES = 64 << 10;
/** No true list is longer. With more, a round would put off the backoff and the next list for too long. */
const MAX_LIST_ENTRIES = 8;
/** Anything more could change what the WebSocket's URL means. */
const HOST_AND_PORT = /^([\w.-]{1,254}|\[[\da-f:.]{2,45}\]):\d{1,5}$/i;

export class Link {
  /** With a fleet, that of the gateway which was tried last. */
  #url;
  #fleet;
  #WebSocket;
  #tokens;
  #owner;
  #run = 1 + Math.floor(Math.random() * (2 ** 32 - 1));
  #attempt = 0;
  /** @type {{ socket?: WebSocket, isWelcomed: boolean, hasAlternative?: boolean } | undefined} */
  #connection;
  /** The next try while there is no connection, and the login's deadline while there is one. */
  #timer = new Timer();
  #backoff = new Backoff();
  #pings = new Pings(
    () => this.transmit({ ping: {} }),
    () => this.#moveOn(unavailable("the gateway does not answer pings")),
  );

  /**
   * @param {Options} options
   * @param {Tokens} tokens
   * @param {Owner} owner
   */
  constructor(options, tokens, owner) {
    this.#url = options.url ?? "";
    this.#fleet = options.discover === undefined ? undefined : new Fleet(options.discover);
    this.#WebSocket = /** @type {typeof WebSocket} */ (options.WebSocket ?? globalThis.WebSocket);
    this.#tokens = tokens;
    this.#owner = owner;
    if (!this.#WebSocket) throw new TypeError("there is no global WebSocket; pass one as the option WebSocket");
  }

  /** Connects now, unless there is a connection. */
  async open() {
    if (this.#connection) return;
    const connection = (this.#connection = { isWelcomed: false });
    this.#timer.set(LOGIN_TIMEOUT_MS, () => this.#moveOn(unavailable("logging in took too long")));
    this.#owner.handleStatus("connecting");
    try {
      const token = await this.#tokens.forLogin();
      if (connection === this.#connection && this.#fleet) await this.#chooseGateway(this.#fleet, connection);
      if (connection === this.#connection) this.#connection.socket = this.#dial(token);
    } catch (cause) {
      if (connection !== this.#connection) return;
      this.#moveOn(unavailable("fetching a token or opening a WebSocket failed", cause));
      this.#owner.report(cause);
    }
  }

  /**
   * Returns whether there was a logged-in connection to take it.
   * @param {object} frame
   */
  transmit(frame) {
    if (!this.#connection?.isWelcomed) return false;
    this.#connection.socket?.send(encodeFrame(frame));
    return true;
  }

  get isCongested() {
    return (this.#connection?.socket?.bufferedAmount ?? 0) > MAX_UNWRITTEN_BYTES;
  }

  /** Not at `Welcome`: a gateway that welcomes and then fails would be retried at full speed. */
  resetBackoff() {
    this.#backoff.reset();
  }

  /**
   * Ends the connection, if there is one, and opens another after a while.
   * @param {RinggateError} reason
   */
  retry(reason, afterMs = 0) {
    if (this.#connection) this.#reopenIn(afterMs + this.#backoff.nextMs(), reason);
  }

  /** Closes for as long as the app likes. */
  rest() {
    this.#fleet?.startAging();
    void this.close();
  }

  /**
   * Opens no other until `open`. Resolves once the socket has closed, or has had its time to.
   * @returns {Promise<void>}
   */
  async close() {
    const socket = this.#connection?.socket;
    this.#connection = undefined;
    this.#timer.clear();
    this.#pings.stop();
    this.#fleet?.stopAsking();
    if (!socket || socket.readyState === socket.CLOSED) return;
    await new Promise((resolve) => {
      const timeout = setTimeout(resolve, CLOSE_TIMEOUT_MS);
      socket.onclose = () => resolve(clearTimeout(timeout));
      socket.close();
    });
  }

  /**
   * As `retry`, for a fault that another gateway may not have. While one is untried, the backoff stays as it is.
   * @param {RinggateError} reason
   */
  #moveOn(reason, afterMs = 0) {
    if (this.#connection?.hasAlternative) this.#reopenIn(afterMs + this.#backoff.shortMs(), reason);
    else this.retry(reason, afterMs);
  }

  /**
   * @param {number} waitMs
   * @param {RinggateError} reason
   */
  #reopenIn(waitMs, reason) {
    void this.close();
    this.#timer.set(waitMs, () => this.open());
    this.#owner.handleStatus("offline", reason);
  }

  /**
   * Sets the URL, or else ends the try.
   * @param {Fleet} fleet
   * @param {object} connection
   */
  async #chooseGateway(fleet, connection) {
    const choice = await fleet.takeNext();
    if (connection !== this.#connection) return;
    this.#connection.hasAlternative = fleet.hasUntried;
    if (typeof choice === "string") this.#url = choice;
    else this.#moveOn(choice);
  }

  /** @param {string} token */
  #dial(token) {
    const socket = new this.#WebSocket(this.#url, SUBPROTOCOL);
    const isCurrent = () => socket === this.#connection?.socket;
    socket.onopen = () => {
      if (!isCurrent()) return;
      const hello = { version: VERSION, token, run: this.#run, attempt: ++this.#attempt, ...this.#owner.hello() };
      socket.send(encodeFrame({ hello }));
    };
    socket.onmessage = ({ data }) => {
      if (isCurrent()) this.#handleMessage(data);
    };
    // Some implementations follow an error with no close event.
    socket.onclose = socket.onerror = () => {
      if (isCurrent()) this.#moveOn(unavailable(`the connection to ${this.#url} failed or was cut`));
    };
    return socket;
  }

  /** @param {string} text */
  #handleMessage(text) {
    try {
      this.#handleFrame(decodeFrame(text));
    } catch (cause) {
      this.#moveOn(new RinggateError("BAD_FRAME", `${this.#url} sent a frame that cannot be read`, { cause }));
    }
  }

  /** @param {ServerFrame} frame */
  #handleFrame(frame) {
    if (!this.#connection) return;
    if (frame.goodbye) return this.#handleGoodbye(frame.goodbye);
    if (frame.welcome) {
      this.#connection.isWelcomed = true;
      this.#fleet?.startAging();
      this.#timer.clear();
      this.#pings.start(frame.welcome.heartbeat);
    }
    if (!this.#connection.isWelcomed) return;
    if (frame.pong) this.#pings.handlePong();
    else this.#owner.handleFrame(frame);
  }

  /** @param {Problem} problem */
  #handleGoodbye(problem) {
    const needsToken = problem.advice === "NEW_TOKEN";
    if (problem.advice === "STOP" || (needsToken && !this.#tokens.isRenewable)) {
      return this.#owner.handleFinalGoodbye(errorOf(problem));
    }
    if (needsToken) this.#tokens.discard();
    // An expired token is routine. A bad one is a fault of the app, which retrying in silence would hide.
    if (problem.code === "BAD_TOKEN") this.#owner.report(errorOf(problem));
    // Another gateway would judge the token no differently.
    if (needsToken) return this.retry(errorOf(problem), problem.retry_after_ms);
    // The wait that these ask for concerns only the gateway that said them.
    const isLeftBehind = this.#connection?.hasAlternative && (problem.code === "FULL" || problem.code === "DRAINING");
    this.#moveOn(errorOf(problem), isLeftBehind ? 0 : problem.retry_after_ms);
  }
}

/** @typedef {{ address: string, tls: boolean }} Entry */

/** The gateways behind a discovery URL: which one is next, and whether the token may go there. */
class Fleet {
  #url;
  /** @type {Entry[]} */
  #list = [];
  #tried = 0;
  #listedMs = 0;
  /** Not while logins fail: a gateway that hangs would outlast every list, and lead the next again. */
  #isAging = false;
  /** @type {AbortController | undefined} */
  #asking;

  /** @param {string} url */
  constructor(url) {
    this.#url = parseDiscoveryUrl(url);
  }

  get hasUntried() {
    return this.#tried < this.#list.length;
  }

  startAging() {
    this.#isAging = true;
  }

  stopAsking() {
    this.#asking?.abort();
    this.#asking = undefined;
  }

  /** A WebSocket's URL, or why this try has none. */
  async takeNext() {
    const isOld = this.#isAging && performance.now() - this.#listedMs > LIST_FRESH_MS;
    const failure = isOld || !this.hasUntried ? await this.#renew() : undefined;
    if (failure) return failure;
    const { address, tls } = this.#list[this.#tried++];
    if (tls || this.#url.protocol === "http:") return `${tls ? "wss" : "ws"}://${address}/ws`;
    return unavailable(`${address}: passed over, since it is listed without TLS and the token would go in the clear`);
  }

  /** Resolves with an error if no list came. */
  async #renew() {
    const asking = (this.#asking = new AbortController());
    const timeout = setTimeout(() => asking.abort(), ASK_TIMEOUT_MS);
    const [answer] = await Promise.allSettled([fetchList(this.#url, asking.signal)]);
    clearTimeout(timeout);
    if (asking !== this.#asking) return unavailable("the try was given up");
    const tried = this.#list.slice(0, this.#tried);
    [this.#asking, this.#tried, this.#isAging] = [undefined, 0, false];
    if (answer.status === "fulfilled") {
      // A gateway that has just failed may be listed for a while yet.
      const rank = (/** @type {Entry} */ { address }) => Number(address === tried.at(-1)?.address);
      this.#list = answer.value.sort((one, other) => rank(one) - rank(other));
      this.#listedMs = performance.now();
      return undefined;
    }
    // The last list serves for another round, from where it had got to.
    this.#list = [...this.#list.slice(tried.length), ...tried];
    const cause = answer.reason;
    // Node says what happened only in the cause of its error.
    const message = cause.cause?.message || cause.message;
    const why = asking.signal.aborted ? `no answer came in ${ASK_TIMEOUT_MS} ms` : message;
    // Without the query, which may hold a secret.
    return unavailable(`discovery at ${this.#url.origin}${this.#url.pathname} failed: ${why}`, cause);
  }
}

/** @param {string} text */
function parseDiscoveryUrl(text) {
  try {
    const url = new URL(text);
    if (url.pathname === "/") url.pathname = DEFAULT_LIST_PATH;
    if (/^https?:$/.test(url.protocol) && !url.username && !url.password) return url;
  } catch {
    // The error below says more.
  }
  throw new TypeError("discover: expected http[s]://HOST[:PORT][/PATH]");
}

/**
 * At least one entry.
 * @param {URL} url
 * @param {AbortSignal} signal
 */
async function fetchList(url, signal) {
  // A redirect could lead from https to a list that anyone on the way can write.
  const response = await fetch(url, { signal, redirect: "error", cache: "no-store" });
  const reader = response.body?.getReader();
  try {
    if (response.status !== 200 || !reader) throw new Error(`the answer was HTTP ${response.status}`);
    const decoder = new TextDecoder();
    let [text, bytes] = ["", 0];
    for (let part = await reader.read(); !part.done; part = await reader.read()) {
      bytes += part.value.length;
      if (bytes > MAX_LIST_BYTES) throw new Error(`the answer is over ${MAX_LIST_BYTES} bytes`);
      text += decoder.decode(part.value, { stream: true });
    }
    return decodeList(text);
  } finally {
    reader?.cancel().catch(() => {});
  }
}

/**
 * @param {string} text
 * @returns {Entry[]}
 */
function decodeList(text) {
  let gateways;
  try {
    ({ gateways } = JSON.parse(text));
  } catch {
    // The error below says more.
  }
  const isEntry = (/** @type {Partial<Entry> | null} */ entry) =>
    typeof entry?.address === "string" && HOST_AND_PORT.test(entry.address) && typeof entry.tls === "boolean";
  if (!Array.isArray(gateways) || !gateways.every(isEntry)) throw new Error("the answer is not a list of gateways");
  if (gateways.length === 0) throw new Error("the list is empty, so every gateway is full or stopping");
  return gateways.slice(0, MAX_LIST_ENTRIES);
}

/**
 * @param {string} message
 * @param {unknown} [cause]
 */
function unavailable(message, cause) {
  return new RinggateError("UNAVAILABLE", message, cause === undefined ? undefined : { cause });
}
