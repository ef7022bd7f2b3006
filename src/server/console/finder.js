// Finding resources among many, by words, state and type.

import { input } from "./dialog.js";
import { h } from "./dom.js";

/** @typedef {import("./resources.js").Resource} Resource */

/** The worst first. */
const TROUBLES = ["down", "hung", "rejected", "exhausted", "starting", "degraded", "suspended"];
const ANY_TROUBLE = "in trouble";

/** @param {Resource} resource */
export const stateOf = ({ trouble, health, state }) => trouble ?? health ?? state;

/** @param {Resource} resource */
export const isInTrouble = (resource) => TROUBLES.includes(stateOf(resource));

/** A suspension moves no row, since the next click may be meant for it. @param {Resource} resource */
const rank = (resource) =>
  isInTrouble(resource) && stateOf(resource) !== "suspended"
    ? TROUBLES.indexOf(stateOf(resource))
    : TROUBLES.length;

/** @param {Resource} one @param {Resource} other */
export const worstFirst = (one, other) => rank(one) - rank(other);

/**
 * @param {string} action
 * @param {string} label
 * @param {string} all What the empty choice is called.
 * @param {string[]} values
 * @param {string} chosen
 */
export function choice(action, label, all, values, chosen) {
  const options = [...new Set(["", ...values, chosen])].map((value) =>
    h("option", { value, "data-key": value, selected: value === chosen }, value || all),
  );
  return h("select", { "data-action": action, "aria-label": label }, ...options);
}

/** One page's search and filters. */
export class Finder {
  words = "";
  state = "";
  type = "";

  actions = {
    search: (/** @type {string} */ text) => void (this.words = text),
    state: (/** @type {string} */ state) => void (this.state = state),
    type: (/** @type {string} */ type) => void (this.type = type),
  };

  /** @param {Resource} resource */
  matches = (resource) => {
    const { name, type, url, owner, cause } = resource;
    const text = [name, url, owner, cause].join(" ").toLowerCase();
    const states = ["", stateOf(resource), isInTrouble(resource) && ANY_TROUBLE];
    const words = this.words.toLowerCase().split(/\s+/);
    return (
      states.includes(this.state) &&
      ["", type].includes(this.type) &&
      words.every((word) => text.includes(word))
    );
  };

  /** @param {Resource[]} all */
  controls(all) {
    const search = { type: "search", "data-action": "search", "aria-label": "Search" };
    const [states, types] = [all.map(stateOf), all.flatMap((one) => one.type ?? [])];
    return h(
      "div",
      { class: "row finder" },
      input({ ...search, placeholder: "Name, address, owner or cause", value: this.words }),
      choice("state", "State", "Any state", [ANY_TROUBLE, ...states.sort()], this.state),
      choice("type", "Type of resource", "Any type", types.sort(), this.type),
    );
  }
}
