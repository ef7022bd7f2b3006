// The flows of the settings file.

import { call } from "./api.js";
import { count, h, row, status, table } from "./dom.js";

/** @typedef {{ origin: string, reason: string }} Failure */
/** @typedef {{ name: string, state: string, resources: string[], read: number, delivered: number, failed: number, restarts: number, error: string | null, failures: Failure[] }} Flow */

const HEADINGS = ["Flow", "State", "Resources", "Read", "Delivered", "Failed", "Restarts"];

/** @param {Flow} flow */
function summary({ name, state, resources, read, delivered, failed, restarts, error }) {
  const condition = h("td", {}, status(state), error && h("p", { class: "cause bad" }, error));
  const counts = [read, delivered, failed, restarts].map(count);
  return row(name, name, condition, resources.join(", "), ...counts);
}

/** @param {Flow} flow */
function failures({ name, failures }) {
  const rows = failures.map(({ origin, reason }, index) =>
    row(index, origin, h("p", { class: "cause" }, reason)),
  );
  return h(
    "section",
    { class: "card", "data-key": name },
    h("h2", {}, `Last failures of ${name}`),
    table(["Origin", "Reason"], rows.reverse()),
    h("p", { class: "quiet" }, `To try them again: tollgate run ${name} --replay`),
  );
}

/** @type {import("./api.js").Page} */
export const flows = {
  title: "Flows",
  forAdmins: true,
  async render() {
    /** @type {Flow[]} */
    const all = (await call("GET", "v1/flows")).flows;
    const none = "There is none. Add a [flows.NAME] to the settings file, and send SIGHUP.";
    const list = all.length ? table(HEADINGS, all.map(summary)) : h("p", { class: "quiet" }, none);
    return [
      h("div", { class: "row" }, h("h1", {}, "Flows")),
      h("section", { class: "card" }, list),
      ...all.filter((flow) => flow.failures.length).map(failures),
    ];
  },
  actions: {},
};
