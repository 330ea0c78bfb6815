// The channels that the app follows, and the last position that it holds of each.
//
// Invariant: a channel has at most one open request, so a retry of an older one cannot undo a newer one.

import { RinggateError, errorOf, notify } from "./error.js";

/** @import { Requests } from "./requests.js" */
/** @import { Message, SubscribeOptions, Subscribed } from "./types.js" */
/** @import { Unsubscribed } from "./wire.js" */

/**
 * @typedef {object} Subscription
 * @property {SubscribeOptions} app
 * @property {bigint} [position]
 * @property {boolean} isLive From `subscribed` on. Posts before it are of an earlier subscription.
 * @property {{ resolve: (answer: Subscribed) => void, reject: (error: RinggateError) => void }} [caller] Until then.
 */

/** The gateway's limit. It would ask for one more to be tried again for ever. */
const MAX_CHANNELS = 256;

export class Subscriptions {
  #requests;
  #report;
  /** @type {Map<string, Subscription>} */
  #channels = new Map();
  /** @type {Map<string, number>} */
  #openRequests = new Map();

  /**
   * @param {Requests} requests
   * @param {(error: unknown) => void} report
   */
  constructor(requests, report) {
    this.#requests = requests;
    this.#report = report;
  }

  /**
   * @param {string} channel
   * @param {bigint | undefined} position
   * @param {SubscribeOptions} app
   * @returns {Promise<Subscribed>}
   */
  add(channel, position, app) {
    this.#forget(channel);
    if (this.#channels.size >= MAX_CHANNELS) {
      throw new RinggateError("FULL", `a client has at most ${MAX_CHANNELS} subscriptions`);
    }
    return new Promise((resolve, reject) => {
      const subscription = { app, position, isLive: false, caller: { resolve, reject } };
      this.#channels.set(channel, subscription);
      this.#subscribe(channel, subscription);
    });
  }

  /** @param {string} channel */
  remove(channel) {
    if (!this.#forget(channel)) return;
    this.#request(channel, () => ({ unsubscribe: { conversation: channel } }), { resolve() {}, reject() {} });
  }

  /** Positions of another history mean nothing, so every channel starts again at its head. */
  handleReset() {
    for (const subscription of this.#channels.values()) subscription.position = undefined;
  }

  /** @param {Message} post */
  handlePost(post) {
    const subscription = this.#channels.get(post.to);
    if (!subscription?.isLive) return;
    subscription.position = BigInt(post.position);
    notify(() => subscription.app.onPost(post), this.#report);
  }

  /** @param {Unsubscribed} unsubscribed */
  handleUnsubscribed({ conversation, problem }) {
    const subscription = this.#channels.get(conversation);
    if (!subscription?.isLive) return;
    if (problem.advice === "STOP") this.#end(conversation, subscription, errorOf(problem));
    else this.#subscribe(conversation, subscription);
  }

  /** The requests wait for the next connection. */
  handleDisconnected() {
    for (const [channel, subscription] of this.#channels) {
      if (subscription.isLive) this.#subscribe(channel, subscription);
    }
  }

  /** @param {RinggateError} error */
  stop(error) {
    for (const { caller } of this.#channels.values()) caller?.reject(error);
    for (const number of this.#openRequests.values()) this.#requests.cancel(number);
    this.#channels.clear();
  }

  /**
   * @param {string} channel
   * @param {Subscription} subscription
   */
  #subscribe(channel, subscription) {
    subscription.isLive = false;
    this.#request(channel, () => ({ subscribe: { conversation: channel, after: subscription.position } }), {
      resolve: ({ subscribed }) => this.#begin(subscription, /** @type {Subscribed} */ (subscribed)),
      reject: (error) => this.#end(channel, subscription, error),
    });
  }

  /**
   * @param {Subscription} subscription
   * @param {Subscribed} subscribed
   */
  #begin(subscription, subscribed) {
    const { app, position, caller } = subscription;
    subscription.position = BigInt(subscribed.after);
    subscription.isLive = true;
    subscription.caller = undefined;
    caller?.resolve(subscribed);
    if (position !== undefined && subscription.position > position) {
      notify(() => app.onExpired?.({ after: String(position), through: subscribed.after }), this.#report);
    }
  }

  /**
   * @param {string} channel
   * @param {Subscription} subscription
   * @param {RinggateError} error
   */
  #end(channel, { app, caller }, error) {
    this.#channels.delete(channel);
    if (caller) caller.reject(error);
    else notify(() => (app.onEnd ?? this.#report)(error), this.#report);
  }

  /** @param {string} channel */
  #forget(channel) {
    const error = new RinggateError("CLOSED", `the subscription to ${channel} was ended before it began`);
    this.#channels.get(channel)?.caller?.reject(error);
    return this.#channels.delete(channel);
  }

  /**
   * @param {string} channel
   * @param {() => object} frame
   * @param {Omit<import("./requests.js").Request, "frame">} outcome
   */
  #request(channel, frame, { resolve, reject }) {
    const earlier = this.#openRequests.get(channel);
    if (earlier !== undefined) this.#requests.cancel(earlier);
    const number = this.#requests.add({
      frame,
      resolve: (answer) => {
        this.#openRequests.delete(channel);
        resolve(answer);
      },
      reject: (error) => {
        this.#openRequests.delete(channel);
        reject(error);
      },
    });
    this.#openRequests.set(channel, number);
  }
}
