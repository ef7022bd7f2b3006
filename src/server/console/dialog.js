// Modal dialogs and their fields.

import { causeOf } from "./api.js";
import { h } from "./dom.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */

let fields = 0;

/**
 * @param {string} label
 * @param {Control} control
 * @param {string} [about]
 */
export function field(label, control, about) {
  control.id = `field-${++fields}`;
  const help = about && h("small", { id: `${control.id}-about` }, about.replaceAll("`", ""));
  if (help) control.setAttribute("aria-describedby", help.id);
  return h("div", { class: "field" }, h("label", { for: control.id }, label), control, help);
}

/** @param {import("./dom.js").Attributes} [attributes] */
export const input = (attributes) =>
  h("input", { autocomplete: "off", spellcheck: "false", ...attributes });

/** @param {string[]} values */
export const select = (values) =>
  h("select", {}, ...values.map((value) => h("option", { value }, value || "(default)")));

/**
 * Shows a dialog until its `submit` has worked or it is cancelled. A failure is shown in it. What
 * has been submitted cannot be cancelled.
 * @template T
 * @param {object} dialog
 * @param {string} dialog.title
 * @param {Node[]} dialog.content
 * @param {[string, () => Promise<T>]} [dialog.submit] The main button.
 * @param {[string, () => Promise<string>]} [dialog.trial] A button whose outcome is shown.
 * @returns {Promise<T | undefined>}
 */
export function ask({ title, content, submit, trial }) {
  const outcome = h("p", { role: "status" });
  const close = h("button", { type: "button" }, submit ? "Cancel" : "Close");
  const tryOut = trial && h("button", { type: "button" }, trial[0]);
  const confirm = submit && h("button", { class: "primary" }, submit[0]);
  const footer = h("footer", {}, outcome, h("div", { class: "row" }, tryOut, close, confirm));
  const form = h("form", {}, h("h2", {}, title), ...content, footer);
  const dialog = h("dialog", { "aria-label": title }, form);

  /** @param {string} tone @param {string} text */
  const say = (tone, text) => {
    outcome.className = `cause ${tone}`;
    outcome.textContent = text;
  };
  let busy = false;
  /** @param {() => Promise<void>} work */
  const attempt = async (work) => {
    if (busy) return;
    busy = true;
    confirm?.setAttribute("aria-disabled", "true");
    say("quiet", "Working…");
    await work().catch((error) => say("bad", causeOf(error)));
    busy = false;
    confirm?.removeAttribute("aria-disabled");
  };

  /** @type {Promise<T> | undefined} */
  let submitted;
  return new Promise((resolve) => {
    close.onclick = dialog.oncancel = (event) => {
      if (!submitted) return dialog.close();
      event.preventDefault();
      say("warn", "It is too late to cancel: the server is already at work on it.");
    };
    if (tryOut) tryOut.onclick = () => attempt(async () => say("good", await trial[1]()));
    form.onsubmit = (event) => {
      event.preventDefault();
      attempt(async () => {
        submitted = submit?.[1]();
        try {
          await submitted;
        } catch (error) {
          submitted = undefined;
          throw error;
        }
        dialog.close();
      });
    };
    // A browser closes it at the second Escape, whatever is asked. The page then tells the outcome.
    dialog.onclose = () => {
      dialog.remove();
      resolve(submitted);
    };
    document.body.append(dialog);
    dialog.showModal();
  });
}
