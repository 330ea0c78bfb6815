// One user's view of a conversation: stored messages by position, then those not yet sent, each with its mark.

import { RinggateError } from "../src/index.js";
import { find, isolated, make, timeOf } from "./page.js";

/** @typedef {{ position: string, time_ms: string, text?: string }} Shown */

const MOST_SHOWN = 200;
const TICKS = new Map([
  ["sent", "✓ "],
  ["read", "✓✓ "],
]);

export class Thread {
  #log;
  #stored;
  #peerRead = 0n;
  /** @type {WeakMap<Promise<Shown>, HTMLElement>} */
  #unsent = new WeakMap();

  /** @param {HTMLElement} log */
  constructor(log) {
    this.#log = log;
    this.#stored = find(".stored", log);
  }

  /**
   * A position that is already shown stays as it is.
   * @param {Shown} message
   * @param {"own" | "live" | "caught up"} kind
   */
  add({ position, time_ms, text = "Binary data" }, kind) {
    const next = this.#items.find((item) => positionOf(item) >= BigInt(position));
    if (next?.dataset.position === position) return;
    const item = bubble(text, kind === "own");
    Object.assign(item.dataset, { position, time: timeOf(time_ms) });
    if (kind === "own") mark(item, BigInt(position) <= this.#peerRead ? "read" : "sent");
    else mark(item, kind === "live" ? "" : kind);
    this.#stored.insertBefore(item, next ?? null);
    if (this.#stored.childElementCount > MOST_SHOWN) {
      this.#stored.firstElementChild?.remove();
      this.showEarlier(true);
    }
    this.#scrollDown();
  }

  /**
   * @param {string} text
   * @param {Promise<Shown>} sent
   * @param {() => void} cancel
   */
  async addUnsent(text, sent, cancel) {
    const item = bubble(text, true);
    const button = item.appendChild(make("button", "", "Cancel"));
    button.addEventListener("click", cancel);
    this.#unsent.set(sent, item);
    mark(item, "waiting");
    find(".unsent", this.#log).append(item);
    this.#scrollDown();
    try {
      this.add({ ...(await sent), text }, "own");
      item.remove();
    } catch (error) {
      button.remove();
      const isWithdrawn = error instanceof RinggateError && ["CANCELLED", "CLOSED"].includes(error.code);
      if (isWithdrawn) item.remove();
      else mark(item, "refused");
      throw error;
    }
  }

  /** @param {Promise<Shown>} sent */
  markRetrying(sent) {
    const item = this.#unsent.get(sent);
    if (item) mark(item, "retrying");
  }

  /** @param {boolean} hasEarlier Whether the conversation has messages before those shown. */
  showEarlier(hasEarlier) {
    find(".earlier", this.#log).hidden = !hasEarlier;
  }

  /** @param {string} position */
  markRead(position) {
    if (BigInt(position) > this.#peerRead) this.#peerRead = BigInt(position);
    for (const item of this.#items) {
      if (item.dataset.mark === "sent" && positionOf(item) <= this.#peerRead) mark(item, "read");
    }
  }

  clear() {
    this.#stored.replaceChildren();
    this.#peerRead = 0n;
    this.showEarlier(false);
  }

  get #items() {
    return [...this.#stored.querySelectorAll("li")];
  }

  #scrollDown() {
    this.#log.scrollTop = this.#log.scrollHeight;
  }
}

/**
 * @param {string} text
 * @param {boolean} isOwn
 */
function bubble(text, isOwn) {
  return make("li", isOwn ? "message own" : "message", make("p", "", isolated(text)), make("small", ""));
}

/**
 * @param {HTMLElement} item
 * @param {string} name
 */
function mark(item, name) {
  item.dataset.mark = name;
  find("small", item).textContent = [item.dataset.time, (TICKS.get(name) ?? "") + name].filter(Boolean).join(" · ");
}

/** @param {HTMLElement} item */
function positionOf(item) {
  return BigInt(item.dataset.position ?? 0);
}
