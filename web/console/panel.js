// A list that is loaded from the gateway again and again, without taking the keyboard's place from its user.

import { button, describe, make } from "./page.js";

const PAGE_ITEMS = 50;

export class Panel {
  #element;
  #load;
  #latest = 0;

  /**
   * @param {HTMLElement} element
   * @param {() => Promise<HTMLElement[]>} load Returns what to show.
   */
  constructor(element, load) {
    this.#element = element;
    this.#load = load;
  }

  async refresh() {
    const turn = ++this.#latest;
    const parts = await this.#load().catch((error) => [make("p", "problem", describe(error))]);
    if (turn === this.#latest) this.show(parts);
  }

  /**
   * Refreshes now, and then at this interval while the tab is visible.
   * @param {number} intervalMs
   */
  async keepFresh(intervalMs) {
    if (!document.hidden) await this.refresh();
    setTimeout(() => this.keepFresh(intervalMs), intervalMs);
  }

  /** @param {HTMLElement[]} parts */
  show(parts) {
    const element = this.#element;
    const shown = [...element.children];
    if (parts.length === shown.length && parts.every((part, index) => part.isEqualNode(shown[index]))) return;
    const focused = element.contains(document.activeElement) ? document.activeElement : null;
    element.replaceChildren(...parts);
    if (!focused) return;
    const same = [...element.querySelectorAll("button")].find((one) => one.ariaLabel === focused.ariaLabel);
    (same ?? element).focus({ preventScroll: true });
  }
}

/** One page of a route's list at a time, with buttons for the next and the first. */
export class Pages {
  #page = "";

  /** The query that asks for the current page. */
  get query() {
    return `limit=${PAGE_ITEMS}&page=${encodeURIComponent(this.#page)}`;
  }

  rewind() {
    this.#page = "";
  }

  /**
   * @param {string} next
   * @param {Panel} panel
   */
  buttons(next, panel) {
    const turn = (/** @type {string} */ text, /** @type {string} */ page) =>
      button(text, `${text} page`, () => {
        this.#page = page;
        return panel.refresh();
      });
    return make("div", "row", ...(this.#page ? [turn("First", "")] : []), ...(next ? [turn("Next", next)] : []));
  }
}

/**
 * @param {HTMLElement[]} rows
 * @param {string} otherwise What to say if there are none.
 */
export function listOf(rows, otherwise) {
  return rows.length > 0 ? make("ul", "", ...rows) : make("p", "quiet", otherwise);
}
