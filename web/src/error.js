// The one kind of error that the client reports, and the way it keeps the app's errors out of its own state.

/** @import { Problem } from "./wire.js" */

export class RinggateError extends Error {
  /**
   * @param {string} code
   * @param {string} message
   * @param {{ cause?: unknown, mayBeStored?: boolean }} [options]
   */
  constructor(code, message, options) {
    super(message, options);
    this.name = "RinggateError";
    /**
     * One of the protocol's codes, such as `FORBIDDEN`; `CANCELLED`; or `CLOSED` for what the client's end cut short.
     * @readonly
     */
    this.code = code;
    /**
     * With `CANCELLED`: whether a try before the cancelling may have stored the message.
     * @readonly
     */
    this.mayBeStored = options?.mayBeStored;
  }
}

/** @param {Problem} problem */
export function errorOf(problem) {
  return new RinggateError(String(problem.code), problem.reason);
}

/**
 * Calls the app without waiting for it. What it throws or rejects with goes to `report`.
 * @param {() => unknown} call
 * @param {(error: unknown) => void} report
 */
export function notify(call, report) {
  try {
    Promise.resolve(call()).catch(report);
  } catch (error) {
    report(error);
  }
}

/**
 * @param {string} message
 * @param {unknown} [cause]
 */
export function unavailable(message, cause) {
  return new RinggateError("UNAVAILABLE", message, cause === undefined ? undefined : { cause });
}
