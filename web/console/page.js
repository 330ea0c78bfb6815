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

/** @param {string} selector */
export function fromTemplate(selector) {
  const template = /** @type {HTMLTemplateElement} */ (find(selector));
  return find("*", document.importNode(template.content, true));
}

/** @param {string} unixMs */
export function timeOf(unixMs) {
  const date = new Date(Number(unixMs));
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: isToday ? undefined : "medium", timeStyle: "short" });
}

/** @param {unknown} error */
export function describe(error) {
  return error instanceof Error ? error.message : String(error);
}
