// Sends what closed tabs have left in their outboxes.
//
// The gateway recognises a repeat by its device and cid. So an orphaned outbox is sent over a short connection of its
// own, which logs in as the outbox's device.
//
// The storage is looked through now and then. To wait for the other tabs' locks would be quicker, but a frozen tab
// would be granted them too, and would keep them from the rest.

import { RinggateError } from "./error.js";
import { Link } from "./link.js";
import { Outbox } from "./outbox.js";
import { Timer } from "./timing.js";

/** @import { LockedOutbox, Outboxes } from "./outboxes.js" */
/** @import { Tokens } from "./tokens.js" */
/** @import { Options, Sent, Unsent } from "./types.js" */

/**
 * @typedef {object} Surroundings
 * @property {Outboxes} outboxes
 * @property {Outbox} own The client's own outbox.
 * @property {Tokens} tokens
 * @property {() => object} place The fields of `Hello` that name the client's cursor.
 * @property {(unsent: Unsent[]) => void} restored
 * @property {(unsent: Unsent, reason: RinggateError) => void} retrying
 * @property {(error: unknown) => void} report
 */

const SEARCH_INTERVAL_MS = 5000;

export class Orphans {
  #options;
  #around;
  /** @type {Map<string, { outbox: Outbox, link: Link }>} By the outbox's key. */
  #senders = new Map();
  /** @type {Set<string>} The keys of outboxes that this client has failed at. They are left for the next. */
  #failed = new Set();
  #timer = new Timer();
  /** @type {object | undefined} Stands for the search that is under way. */
  #search;

  /**
   * @param {Options} options
   * @param {Surroundings} around
   */
  constructor(options, around) {
    this.#options = options;
    this.#around = around;
  }

  get pending() {
    return [...this.#senders.values()].flatMap(({ outbox }) => outbox.pending);
  }

  /** @param {Promise<Sent>} sent */
  cancel(sent) {
    return [...this.#senders.values()].some(({ outbox }) => outbox.cancel(sent));
  }

  /** Searches now, and from time to time until `pause`. */
  async search() {
    if (!this.#around.outboxes.areSeveral || this.#search) return;
    const search = (this.#search = {});
    const { outboxes, own, report } = this.#around;
    this.#timer.clear();
    try {
      for (;;) {
        const except = new Set([own.key, ...this.#senders.keys(), ...this.#failed]);
        const locked = await outboxes.lockOrphan(except, (key) => void this.#end(key));
        if (search !== this.#search) return locked?.release();
        if (!locked) break;
        await (locked.saved.device === own.device ? this.#merge(locked) : this.#send(locked));
      }
      this.#timer.set(SEARCH_INTERVAL_MS, () => this.search());
    } catch (error) {
      report(error);
    }
    if (search === this.#search) this.#search = undefined;
  }

  /** Takes on no more outboxes. */
  pause() {
    this.#search = undefined;
    this.#timer.clear();
  }

  /** Also gives up those that are being sent, so that another tab can have them. */
  stop() {
    this.pause();
    return Promise.all([...this.#senders.keys()].map((key) => this.#end(key)));
  }

  /**
   * For an app that names its `device`: a second login as that device would replace the client's own.
   * @param {LockedOutbox} locked
   */
  async #merge({ key, saved, release }) {
    this.#failed.add(key);
    try {
      const { unsent, saving } = this.#around.own.adopt(saved);
      this.#around.restored(unsent);
      if (!(await saving)) return;
      await this.#options.storage?.setItem(key, JSON.stringify({ ...saved, unsent: [] }));
      this.#failed.delete(key);
    } finally {
      release();
    }
  }

  /** @param {LockedOutbox} locked */
  async #send(locked) {
    const { key } = locked;
    const { tokens, place, restored, retrying } = this.#around;
    const report = (/** @type {unknown} */ error) => {
      // After a failed write the messages are still in the storage, and each search would send them again.
      this.#failed.add(key);
      this.#around.report(error);
    };
    const fail = (/** @type {unknown} */ error) => {
      report(error);
      void this.#end(key);
    };
    const outbox = new Outbox(this.#options, { transmit: (frame) => void link.transmit(frame), retrying, report });
    const link = new Link(this.#options, tokens, {
      report: this.#around.report,
      hello: () => ({ device: outbox.device, ...place() }),
      awaitsAnswer: () => outbox.awaitsAnswer,
      handleStatus: () => outbox.handleDisconnected(),
      handleFinalGoodbye: fail,
      handleFrame: ({ welcome, sent, refused }) => {
        if (welcome && !outbox.isOwnedBy(welcome.user)) void this.#end(key);
        else if (welcome) outbox.handleWelcome(welcome);
        else if (sent) outbox.handleSent(sent);
        else if (refused) outbox.handleRefused(refused);
      },
    });
    const sender = { outbox, link };
    this.#senders.set(key, sender);
    const unsent = await outbox.load(locked).catch(fail);
    if (!unsent || this.#senders.get(key) !== sender) return;
    if (unsent.length > 0) void link.open();
    restored(unsent);
    void Promise.allSettled(unsent.map(({ sent }) => sent)).then(() => {
      if (this.#senders.get(key) === sender) void this.#end(key);
    });
  }

  /** @param {string} key */
  async #end(key) {
    const sender = this.#senders.get(key);
    if (!sender) return;
    const error = new RinggateError("CLOSED", "the message stays in the storage, and is sent later or by another tab");
    await Promise.all([sender.link.close(), sender.outbox.stop(error)]);
    if (this.#senders.get(key) === sender) this.#senders.delete(key);
  }
}
