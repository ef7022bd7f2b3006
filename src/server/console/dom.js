// Building and updating elements. Text only ever becomes a text node or an attribute's value.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {E}
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  for (const child of children) {
    if (child || child === 0) {
      element.append(typeof child === "number" ? String(child) : child);
    }
  }
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @param {string[]} headings
 * @param {HTMLElement[]} rows
 */
export function table(headings, rows) {
  const head = h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)));
  // At a phone's width, each cell stands beside its heading.
  for (const { children } of rows) {
    headings.forEach((text, index) => children[index]?.setAttribute("data-heading", text));
  }
  return h("table", {}, h("thead", {}, head), h("tbody", {}, ...rows));
}

/**
 * @param {string | number} key
 * @param {Child[]} cells
 */
export function row(key, ...cells) {
  const cell = (/** @type {Child} */ one) =>
    one instanceof HTMLTableCellElement ? one : h("td", {}, one);
  return h("tr", { "data-key": key }, ...cells.map(cell));
}

/**
 * A button whose click the page's action of this name handles.
 * @param {string} text
 * @param {string} action
 * @param {string | number} [subject]
 * @param {Attributes} [more]
 */
export function button(text, action, subject, more) {
  const label = subject === undefined ? undefined : `${text} ${subject}`;
  const attributes = { "data-action": action, "data-subject": subject, "aria-label": label };
  return h("button", { type: "button", ...attributes, ...more }, text);
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof Element ? node.getAttribute("data-key") : null);

/** What the user has set on an element, which an update leaves alone. */
const USERS_OWN = ["open", "aria-disabled"];

/**
 * Makes the children of `parent` like `wanted`. Elements stay where they can, and with them the
 * focus, a selection and what has been opened.
 * @param {Node} parent
 * @param {Node[]} wanted
 */
export function update(parent, wanted) {
  const keys = new Set(wanted.map(keyOf));
  for (const child of [...parent.childNodes]) {
    if (keyOf(child) !== null && !keys.has(keyOf(child))) child.remove();
  }
  let old = parent.firstChild;
  for (const node of wanted) {
    if (old?.nodeName !== node.nodeName || keyOf(old) !== keyOf(node)) {
      parent.insertBefore(node, old);
      continue;
    }
    if (old instanceof Element && node instanceof Element) {
      for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
        const value = node.getAttribute(name);
        if (USERS_OWN.includes(name) || value === old.getAttribute(name)) continue;
        if (value === null) old.removeAttribute(name);
        else old.setAttribute(name, value);
      }
      update(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
    old = old.nextSibling;
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

/** @param {string} selector An element that the page is known to have. */
export function find(selector) {
  return /** @type {HTMLElement} */ (document.querySelector(selector));
}

/** @param {number} seconds */
export function span(seconds) {
  const digits = (/** @type {number} */ value) => Number(value.toPrecision(value < 100 ? 2 : 3));
  if (seconds === 0) return "0";
  if (seconds < 0.001) return `${digits(seconds * 1e6)} µs`;
  if (seconds < 1) return `${digits(seconds * 1000)} ms`;
  if (seconds < 120) return `${digits(seconds)} s`;
  return seconds < 7200 ? `${digits(seconds / 60)} min` : `${digits(seconds / 3600)} h`;
}

/** @param {number} value */
export const count = (value) => Math.round(value).toLocaleString("en");

/** @param {string} state That of a resource, a pool or a flow, in its colour. */
export function status(state) {
  const tones = {
    good: ["healthy", "running", "idle", "replaying"],
    bad: ["down", "hung", "rejected", "exhausted", "failed"],
    quiet: ["disabled", "finished", "unknown"],
  };
  const tone = Object.entries(tones).find(([, states]) => states.includes(state))?.[0] ?? "warn";
  return h("span", { class: tone }, `●\u00a0${state}`);
}
