// Two users who chat through the client port, each with a client of their own, as an app would.

import { Client } from "../src/index.js";
import { call } from "./admin.js";
import { describe, find, fromTemplate } from "./page.js";
import { Thread } from "./thread.js";

/** @import { InboxEvent, Message, RinggateError, Sent, Status } from "../src/index.js" */

const TYPING_SHOWN_MS = 2000;
const RECENT_MESSAGES = 50;

/** @param {{ url: string, tokens: Record<string, string> }} chat */
export function startChat({ url, tokens }) {
  const [one, other] = Object.keys(tokens);
  find("#chat").hidden = false;
  find("#panes").append(new Pane(url, one, other).element, new Pane(url, other, one).element);
}

class Pane {
  element = fromTemplate("#pane");
  #thread = new Thread(find(".scroll", this.element));
  #user;
  #peer;
  #client;
  #isLive = false;
  #hasHistory = false;
  #isSwitchedOff = false;
  /** @type {ReturnType<typeof setTimeout> | undefined} */
  #noteTimer;

  /**
   * @param {string} url
   * @param {string} user
   * @param {string} peer
   */
  constructor(url, user, peer) {
    this.#user = user;
    this.#peer = peer;
    this.#client = new Client({
      url,
      token: async () => (await call("POST", "console/chat")).tokens[user],
      user,
      storage: sessionStorage,
      skipBacklog: true,
      onStatus: (status, reason) => this.#showStatus(status, reason),
      onEvent: (event) => this.#handleEvent(event),
      onSynced: () => this.#handleSynced(),
      onReset: () => {
        this.#thread.clear();
        this.#hasHistory = false;
      },
      onSignal: ({ from }) => this.#note(`${from} is typing…`, TYPING_SHOWN_MS),
      onRestored: (unsent) => unsent.forEach(({ body, sent }) => this.#showSend(String(body), sent)),
      onRetry: ({ sent }, reason) => {
        this.#thread.markRetrying(sent);
        this.#note(`${reason.message}; trying again`);
      },
      onError: this.#showError,
    });

    const input = /** @type {HTMLInputElement} */ (find("input", this.element));
    this.element.dataset.user = user;
    find("h3", this.element).textContent = user;
    find(".avatar", this.element).textContent = user.charAt(user.indexOf("-") + 1).toUpperCase();
    input.placeholder = `Message ${peer}`;
    input.addEventListener("input", () => this.#client.signal(this.#conversation, "typing"));
    find(".switch", this.element).addEventListener("click", () => this.#toggle());
    find("form", this.element).addEventListener("submit", (event) => {
      event.preventDefault();
      this.#showSend(input.value, this.#client.send(this.#conversation, input.value));
      input.value = "";
    });
    this.#showStatus(this.#client.status);
  }

  get #conversation() {
    return `user:${this.#peer}`;
  }

  #toggle() {
    this.#isSwitchedOff = !this.#isSwitchedOff;
    find(".switch", this.element).textContent = this.#isSwitchedOff ? "Go online" : "Go offline";
    if (this.#isSwitchedOff) this.#client.disconnect();
    else this.#client.connect();
    this.#showStatus(this.#client.status);
  }

  /** @param {InboxEvent} event */
  #handleEvent({ message, receipt }) {
    if (receipt?.user === this.#peer && receipt.conversation === this.#conversation) {
      this.#thread.markRead(receipt.position);
    } else if (message?.from === this.#user && message.to === this.#conversation) {
      this.#thread.add(message, "own");
    } else if (message?.from === this.#peer && message.to === `user:${this.#user}`) {
      this.#thread.add(message, this.#isLive ? "live" : "caught up");
      this.#note("");
      this.#markRead(message);
    }
  }

  async #handleSynced() {
    this.#isLive = true;
    if (this.#hasHistory) return;
    const [{ messages, more }, listed] = await Promise.all([this.#recentMessages(), this.#findConversation()]);
    this.#hasHistory = true;
    for (const message of messages) this.#thread.add(message, message.from === this.#user ? "own" : "live");
    if (more) this.#thread.showEarlier(true);
    if (listed) this.#thread.markRead(listed.peer_read);
    if (listed?.last) this.#markRead(listed.last);
  }

  /** A page ends early where its messages are large, so it may take several. */
  async #recentMessages() {
    let { messages, more } = await this.#client.history(this.#conversation, { limit: RECENT_MESSAGES });
    while (more && messages.length > 0 && messages.length < RECENT_MESSAGES) {
      const span = { before: messages[0].position, limit: RECENT_MESSAGES - messages.length };
      const page = await this.#client.history(this.#conversation, span);
      messages = [...page.messages, ...messages];
      more = page.more && page.messages.length > 0;
    }
    return { messages, more };
  }

  async #findConversation() {
    for (let page = ""; ; ) {
      const { conversations, next } = await this.#client.conversations({ page });
      const listed = conversations.find(({ address }) => address === this.#conversation);
      if (listed || !next) return listed;
      page = next;
    }
  }

  /** @param {Message} message */
  #markRead({ position }) {
    this.#client.read(this.#conversation, position).catch(this.#showError);
  }

  /**
   * @param {string} text
   * @param {Promise<Sent>} sent
   */
  #showSend(text, sent) {
    this.#thread.addUnsent(text, sent, () => this.#client.cancel(sent)).catch(this.#showError);
  }

  /**
   * @param {Status} status
   * @param {RinggateError} [reason]
   */
  #showStatus(status, reason) {
    const label = find(".status", this.element);
    label.textContent = label.dataset.state = status === "offline" && !this.#isSwitchedOff ? "connecting" : status;
    if (status !== "online") this.#isLive = false;
    if (status === "closed" && reason) this.#note(`${reason.message}. Reload the page to go on here.`);
    else if (status !== "connecting") this.#note(reason?.message ?? "");
  }

  /** @param {unknown} error */
  #showError = (error) => this.#note(describe(error));

  /**
   * @param {string} text
   * @param {number} [forMs]
   */
  #note(text, forMs) {
    find(".note", this.element).textContent = text;
    clearTimeout(this.#noteTimer);
    if (forMs) this.#noteTimer = setTimeout(() => this.#note(""), forMs);
  }
}
