// The connection: finding its gateway, opening it, logging in, the heartbeat, and opening another when it ends.
//
// Invariant: a socket that has been given up is never heard again, so the end of each is reported once.

import { RinggateError, errorOf, unavailable } from "./error.js";
import { Fleet } from "./fleet.js";
import { Pings } from "./pings.js";
import { PATIENCE_MS, Probe } from "./probe.js";
import { Backoff, Timer } from "./timing.js";
import { SUBPROTOCOL, decodeFrame, encodeFrame } from "./wire.js";

/** @import { Tokens } from "./tokens.js" */
/** @import { Options, Status } from "./types.js" */
/** @import { Problem, ServerFrame } from "./wire.js" */

/**
 * @typedef {object} Owner
 * @property {() => object} hello The fields that name the device and its cursor.
 * @property {() => boolean} awaitsAnswer Whether a send or a request is in flight.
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
  #probe = new Probe(
    () => this.transmit({ ping: {} }),
    () => this.#moveOn(unavailable("the connection has gone silent")),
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
    this.#limitLogin(LOGIN_TIMEOUT_MS);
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

  /** Connects now, or else finds out soon whether the connection still works. */
  test() {
    if (!this.#connection) void this.open();
    else if (this.#connection.isWelcomed) this.#probe.test();
    else if (this.#connection.socket && this.#timer.leftMs > PATIENCE_MS) this.#limitLogin(PATIENCE_MS);
  }

  /**
   * Returns whether there was a logged-in connection to take it.
   * @param {object} frame
   */
  transmit(frame) {
    if (!this.#connection?.isWelcomed) return false;
    this.#connection.socket?.send(encodeFrame(frame));
    if ("send" in frame || ("request" in frame && !("signal" in frame))) this.#probe.expect();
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
    this.#probe.stop();
    this.#fleet?.stopAsking();
    if (!socket || socket.readyState === socket.CLOSED) return;
    await new Promise((resolve) => {
      const timeout = setTimeout(resolve, CLOSE_TIMEOUT_MS);
      socket.onclose = () => resolve(clearTimeout(timeout));
      socket.close();
    });
  }

  /** @param {number} withinMs */
  #limitLogin(withinMs) {
    this.#timer.set(withinMs, () => this.#moveOn(unavailable("logging in took too long")));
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
    this.#probe.handleFrame(frame);
    if (frame.pong) this.#pings.handlePong();
    else this.#owner.handleFrame(frame);
    if (this.#connection?.isWelcomed && this.#owner.awaitsAnswer()) this.#probe.expect();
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
