// The calls under way and the open scopes.

import { call } from "./api.js";
import { ask } from "./dialog.js";
import { button, count, h, row, span, table } from "./dom.js";

/** @typedef {{ id: number, user: string, kind: string, resources: string[], age: number }} Holder */

const MOST_ROWS = 200;

/** @param {Holder} holder */
const rowOf = ({ id, user, kind, resources, age }) =>
  row(id, id, user, kind, resources.join(", "), span(age), button("End", "end", id));

/** @type {import("./api.js").Page} */
export const holders = {
  title: "Holders",
  async render() {
    /** @type {{ holders: Holder[], total: number }} */
    const { holders, total } = await call("GET", "v1/holders");
    const rows = holders.slice(0, MOST_ROWS).map(rowOf);
    const headings = ["Id", "User", "Kind", "Resources", "Age", "Actions"];
    const more = total > rows.length && `and ${count(total - rows.length)} younger ones`;
    return [
      h("div", { class: "row" }, h("h1", {}, "Holders")),
      h(
        "section",
        { class: "card" },
        total ? table(headings, rows) : "No call is under way, and no scope is open.",
        h("p", { class: "quiet" }, more),
      ),
    ];
  },
  actions: {
    end: (id) =>
      ask({
        title: `End holder ${id}`,
        content: [
          h("p", {}, "A call is cancelled on its server. A scope or session is rolled back."),
        ],
        submit: [
          "End",
          () => call("DELETE", `v1/holders/${id}`).then(() => `Holder ${id} is ended.`),
        ],
      }),
  },
};
