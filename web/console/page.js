// Finds and makes elements. Text goes in as text nodes only, so nothing that a user wrote is ever parsed.

/**
 * @template {Element} [Kind=HTMLElement]
 * @param {string} selector
 * @param {ParentNode} within
 * @returns {Kind}
 */
export function find(selector, within = document) {
  const found = within.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return /** @type {Kind} */ (found);
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(string | Node)[]} children
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

/**
 * Text that a user chose. Its direction, such as right to left, does not reach the rest of its line.
 * @param {string} text
 */
export function isolated(text) {
  // These open and close an isolation, so a stray one would end that of the element.
  return make("bdi", "", text.replace(/[\u2066-\u2069]/g, ""));
}

/**
 * @param {string | Node} text
 * @param {string} name What a screen reader says, which also tells the button from the others of its list.
 * @param {() => unknown} onPress
 */
export function button(text, name, onPress) {
  const element = make("button", "", text);
  element.setAttribute("aria-label", name);
  element.addEventListener("click", onPress);
  return element;
}

/**
 * A user's id, which opens them in the look-up.
 * @param {string} user
 */
export function userLink(user) {
  const link = button(isolated(user), `Show ${user}`, () => dispatchEvent(new CustomEvent("show-user", { detail: user })));
  link.className = "link";
  return link;
}

/**
 * An item of a list: what it is, a line below that, and what stands at its end.
 * @param {string | Node} title
 * @param {(string | Node)[]} detail
 * @param {(string | Node)[]} end
 */
export function row(title, detail, ...end) {
  return make("li", "", make("div", "", title, make("small", "", ...detail)), ...end);
}

/** @param {string} selector */
export function fromTemplate(selector) {
  const template = /** @type {HTMLTemplateElement} */ (find(selector));
  return find("*", document.importNode(template.content, true));
}

/**
 * @param {string} unixMs
 * @param {"short" | "medium"} timeStyle The second has seconds.
 */
export function timeOf(unixMs, timeStyle = "short") {
  const date = new Date(Number(unixMs));
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle });
}

/** @param {number} ms */
export function durationOf(ms) {
  const units = Object.entries({ days: 86_400_000, hours: 3_600_000, min: 60_000, s: 1000 });
  const [unit, size] = units.find(([, size]) => ms >= 2 * size) ?? ["ms", 1];
  return `${Math.floor(ms / size)} ${unit}`;
}

/** @param {number} bytes */
export function sizeOf(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  const amount = (bytes / 1024 ** power).toLocaleString([], { maximumFractionDigits: 1 });
  return `${amount} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}
