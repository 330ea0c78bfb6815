// Asks before a change is made, and stays open with the reason if that fails.

import { describe, find, fromTemplate } from "./page.js";

/**
 * Resolves once the dialog has closed, whether or not the change was made.
 * @param {(string | Node)[]} title
 * @param {HTMLElement} fields
 * @param {string} verb
 * @param {(values: FormData) => Promise<unknown>} change
 */
export function confirmChange(title, fields, verb, change) {
  const dialog = /** @type {HTMLDialogElement} */ (fromTemplate("#dialog"));
  const form = /** @type {HTMLFormElement} */ (find("form", dialog));
  find("h2", dialog).append(...title);
  find(".fields", dialog).replaceWith(fields);
  find(".primary", dialog).textContent = verb;
  find(".cancel", dialog).addEventListener("click", () => dialog.close());
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    change(new FormData(form)).then(
      () => dialog.close(),
      (error) => (find(".problem", dialog).textContent = describe(error)),
    );
  });
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.remove())));
}
