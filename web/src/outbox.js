// The chain of sends, and the device that it belongs to.
//
// Sends go out in rounds. A round begins at a `Welcome` or after a refusal, with the oldest unsettled send. Answers
// come in the order of the sends, so the one that is answered is always the oldest in flight.
//
// Invariant: a send goes out only after its cid has been saved, so a later run repeats it under that cid.

import { RinggateError, errorOf } from "./error.js";
import { Slot } from "./slot.js";
import { Backoff, Timer } from "./timing.js";
import { decodeBody, greater } from "./wire.js";

/** @import { Options, Sent, Unsent } from "./types.js" */
/** @import { Body, Refused, Welcome } from "./wire.js" */

/**
 * @typedef {object} Outgoing
 * @property {string} to
 * @property {Body} body
 * @property {bigint} [cid] Chosen while online: only then is the device's `last_cid` known.
 * @property {boolean} isRestored
 * @property {(sent: Sent) => void} resolve
 * @property {(error: RinggateError) => void} reject
 */

const MAX_UNSETTLED = 65_536;
/** A long outbox is rewritten each time this share of it has settled. A settled send that is repeated does no harm. */
const STALE_SHARE = 1 / 16;

export class Outbox {
  #transmit;
  #slot;
  #givenDevice;
  #device;
  /** @type {string | undefined} Absent until the options or the first `Welcome` names one. */
  #user;
  /** @type {Outgoing[]} */
  #unsettled = [];
  #settledSinceSave = 0;
  /** How many of the unsettled went out in this round, and how many of those await their answer. */
  #transmitted = 0;
  #inFlight = 0;
  /** 0 while offline. */
  #window = 0;
  /** The newest cids: known to be stored, sent in this round, given out, and saved. */
  #stored = 0n;
  #link = 0n;
  #newest = 0n;
  #saved = 0n;
  /** @type {number | undefined} Set from a refusal until the next round, which begins no earlier than this. */
  #haltedUntilMs;
  #roundTimer = new Timer();
  #backoff = new Backoff();

  /**
   * @param {Options} options
   * @param {string} key
   * @param {(frame: object) => void} transmit
   * @param {(error: unknown) => void} report
   */
  constructor({ storage, device, user }, key, transmit, report) {
    this.#transmit = transmit;
    this.#user = user;
    this.#givenDevice = device;
    this.#device = device ?? `js-${randomName()}${randomName()}`;
    this.#slot = new Slot(storage, key, () => this.#snapshot(), report);
  }

  get device() {
    return this.#device;
  }

  /** Puts what an earlier run left in front of this run's sends, and returns it. */
  async load() {
    /** @type {Unsent[]} */
    let restored = [];
    await this.#slot.load(({ device, user, unsent }) => {
      if (user !== this.#user) throw new Error("it belongs to another user; give each user their own storageKey");
      if (device !== (this.#givenDevice ?? device)) {
        throw new Error(`it belongs to the device "${device}"; give each device its own storageKey`);
      }
      const later = this.#unsettled;
      const earlier = unsent.map(({ to, body, cid }) => ({ to, body, cid: cid ? BigInt(cid) : undefined }));
      const bodies = earlier.map(({ body }) => decodeBody(body));
      this.#unsettled = [];
      restored = earlier.map(({ to, body, cid }, index) => {
        const sent = this.#append({ to, body, cid, isRestored: true });
        // The app need not listen to these.
        sent.catch(() => {});
        return { to, body: bodies[index], sent };
      });
      this.#unsettled = this.#unsettled.concat(later);
      this.#saved = this.#newest = earlier.reduce((newest, { cid }) => greater(newest, cid ?? 0n), 0n);
      this.#device = device;
    });
    return restored;
  }

  /**
   * @param {string} to
   * @param {Body} body
   */
  push(to, body) {
    if (this.#unsettled.length >= MAX_UNSETTLED) {
      throw new RinggateError("FULL", `${MAX_UNSETTLED} sends are already waiting for the gateway`);
    }
    const sent = this.#append({ to, body, cid: this.#window > 0 ? this.#nextCid() : undefined, isRestored: false });
    this.#save();
    return sent;
  }

  /** @param {string} user */
  isOwnedBy(user) {
    return user === (this.#user ?? user);
  }

  /**
   * Refuses what this run has queued since its last login, so that the storage's owner does not send it later.
   * @param {RinggateError} error
   */
  refuseQueued(error) {
    const isQueued = (/** @type {Outgoing} */ { cid, isRestored }) => cid === undefined && !isRestored;
    for (const { reject } of this.#unsettled.filter(isQueued)) reject(error);
    this.#unsettled = this.#unsettled.filter((outgoing) => !isQueued(outgoing));
    this.#save();
  }

  /** @param {Welcome} welcome */
  handleWelcome(welcome) {
    this.#user = welcome.user;
    this.#window = Math.max(welcome.window, 1);
    this.#stored = BigInt(welcome.last_cid);
    for (const outgoing of this.#unsettled) outgoing.cid ??= this.#nextCid();
    this.#save();
    this.#beginRound();
  }

  /** @param {Sent} sent */
  handleSent(sent) {
    const index = this.#takeAnswered(BigInt(sent.cid));
    if (index === undefined) return;
    this.#stored = greater(this.#stored, BigInt(sent.cid));
    this.#backoff.reset();
    const { resolve } = this.#settle(index);
    if (++this.#settledSinceSave >= this.#unsettled.length * STALE_SHARE) this.#save();
    resolve(sent);
    this.#proceed();
  }

  /** @param {Refused} refused */
  handleRefused({ cid, last_cid, problem }) {
    const index = this.#takeAnswered(BigInt(cid));
    if (index === undefined) return;
    this.#stored = greater(this.#stored, BigInt(last_cid));
    const settles = problem.advice === "STOP";
    // Only the first refusal of a round backs off: the rest are its consequences.
    const backoffMs = !settles && this.#haltedUntilMs === undefined ? this.#backoff.nextMs() : 0;
    this.#haltedUntilMs = Math.max(this.#haltedUntilMs ?? 0, performance.now() + problem.retry_after_ms + backoffMs);
    if (settles) {
      const { reject } = this.#settle(index);
      this.#save();
      reject(errorOf(problem));
    }
    this.#proceed();
  }

  handleDisconnected() {
    this.#window = 0;
    this.#roundTimer.clear();
  }

  /**
   * The unsettled sends stay in the storage, for the next run.
   * @param {RinggateError} error
   */
  stop(error) {
    for (const { reject } of this.#unsettled) reject(error);
    return this.#slot.idle();
  }

  /**
   * @param {Omit<Outgoing, "resolve" | "reject">} outgoing
   * @returns {Promise<Sent>}
   */
  #append(outgoing) {
    return new Promise((resolve, reject) => this.#unsettled.push({ ...outgoing, resolve, reject }));
  }

  #nextCid() {
    this.#newest = greater(greater(this.#newest, this.#stored) + 1n, BigInt(Date.now()));
    return this.#newest;
  }

  #snapshot() {
    const unsent = this.#unsettled.map(({ to, body, cid }) => ({ to, body, cid: cid?.toString() }));
    return { device: this.#device, user: this.#user, unsent };
  }

  #save() {
    const newest = this.#newest;
    this.#settledSinceSave = 0;
    void this.#slot.save().then(() => {
      this.#saved = greater(this.#saved, newest);
      this.#proceed();
    });
  }

  #beginRound() {
    this.#transmitted = 0;
    this.#inFlight = 0;
    this.#link = this.#stored;
    this.#haltedUntilMs = undefined;
    this.#proceed();
  }

  /** Sends what the window, the round and the storage allow. */
  #proceed() {
    if (this.#window === 0) return;
    if (this.#haltedUntilMs !== undefined) {
      if (this.#inFlight === 0 && !this.#roundTimer.isSet) {
        this.#roundTimer.set(this.#haltedUntilMs - performance.now(), () => this.#beginRound());
      }
      return;
    }
    while (this.#inFlight < this.#window && this.#transmitted < this.#unsettled.length) {
      const { cid, to, body } = this.#unsettled[this.#transmitted];
      if (cid === undefined || cid > this.#saved) return;
      this.#transmit({ send: { cid, prev_cid: this.#link, to, ...body } });
      this.#link = greater(this.#link, cid);
      this.#transmitted += 1;
      this.#inFlight += 1;
    }
  }

  /**
   * The index of the oldest send in flight, if it is the one that `cid` names.
   * @param {bigint} cid
   */
  #takeAnswered(cid) {
    const index = this.#transmitted - this.#inFlight;
    if (this.#inFlight === 0 || this.#unsettled[index].cid !== cid) return undefined;
    this.#inFlight -= 1;
    return index;
  }

  /** @param {number} index */
  #settle(index) {
    this.#transmitted -= 1;
    return this.#unsettled.splice(index, 1)[0];
  }
}

function randomName() {
  return Math.floor(Math.random() * 2 ** 48).toString(36);
}
