// The page of resources, with everything that can be done to them.

import { call, resourcePath } from "./api.js";
import { ask, field, input, select } from "./dialog.js";
import { button, h, row, status, table } from "./dom.js";
import { Finder, stateOf, worstFirst } from "./finder.js";
import { connected, edit } from "./form.js";

/**
 * @typedef {object} Resource
 * @property {string} name
 * @property {string?} type
 * @property {string} state
 * @property {string?} health
 * @property {string?} trouble
 * @property {string?} cause
 * @property {"manage" | "use"} access
 * @property {boolean} read_only
 * @property {string} [url]
 * @property {string} [url_env]
 * @property {string} [owner]
 * @property {string[]} [shared_with]
 */

const MOST_ROWS = 200;

const finder = new Finder();

/** @returns {Promise<Resource[]>} */
export const list = async () => (await call("GET", "v1/resources")).resources;

/** @param {Resource} resource */
function actionsOf({ name, state, health, access, read_only }) {
  if (access === "use") return h("span", { class: "quiet" }, "shared with you");
  const [serves, changes] = [state === "enabled", !read_only];
  const offered = [
    changes && (state === "disabled" ? "Enable" : "Disable"),
    "Test",
    changes && "Change",
    serves && (health === "suspended" ? "Resume" : "Suspend"),
    serves && "Reset",
    ...(changes ? ["Rename", "Swap", "Delete"] : []),
  ];
  const buttons = offered.map(
    (text, place) => text && button(text, text.toLowerCase(), name, { "data-key": place }),
  );
  const origin = read_only && h("span", { class: "quiet" }, "from the settings file");
  return h("div", { class: "row" }, ...buttons, origin);
}

/** @param {Resource} resource */
function rowOf(resource) {
  const { name, type, cause, url, url_env, owner, shared_with } = resource;
  const sharing = shared_with?.length ? `shared with ${shared_with.join(", ")}` : "";
  const address = url ?? (url_env && `in $${url_env}`);
  return row(
    name,
    h("th", { scope: "row" }, name),
    type,
    status(stateOf(resource)),
    h("td", { class: "mono" }, address, cause && h("p", { class: "cause bad" }, cause)),
    h("td", {}, owner, h("div", { class: "quiet" }, sharing)),
    actionsOf(resource),
  );
}

/** @param {string} action @param {string} done */
const plain = (action, done) => async (/** @type {string} */ name) => {
  await call("POST", `${resourcePath(name)}/${action}`);
  return `${name} ${done}.`;
};

/** @type {import("./api.js").Page} */
export const resources = {
  title: "Resources",
  async render() {
    const all = await list();
    const shown = all.filter(finder.matches).sort(worstFirst);
    const headings = ["Name", "Type", "State", "Address", "Owner", "Actions"];
    const top = h(
      "div",
      { class: "row" },
      h("h1", {}, "Resources"),
      button("Export", "export"),
      button("Import", "import"),
      button("New resource", "create", undefined, { class: "primary" }),
    );
    const more = shown.length > MOST_ROWS && `${shown.length - MOST_ROWS} more; narrow the search.`;
    const none = all.length ? "None matches." : "There are none yet. New resource adds one.";
    const rows = shown.length ? table(headings, shown.slice(0, MOST_ROWS).map(rowOf)) : none;
    return [
      top,
      finder.controls(all),
      h("section", { class: "card" }, rows, h("p", { class: "quiet" }, more)),
    ];
  },
  actions: {
    ...finder.actions,
    create: (_, me) => edit(me),
    change: (name, me) => edit(me, name),
    enable: plain("enable", "is enabled"),
    disable: plain("disable", "is disabled"),
    suspend: plain("suspend", "is suspended; its callers wait"),
    resume: plain("resume", "serves again"),
    reset: plain("reset", "replaces its connections"),
    test: async (name) => connected(await call("POST", `${resourcePath(name)}/test`)),
    async rename(name) {
      const to = input({ required: true });
      const renamed = await ask({
        title: `Rename ${name}`,
        content: [field("New name", to, "Callers of the old name fail until a resource has it.")],
        submit: ["Rename", () => call("POST", `${resourcePath(name)}/rename`, { to: to.value })],
      });
      return renamed && `${name} is now ${renamed.name}.`;
    },
    async swap(name) {
      const others = (await list()).filter((one) => !one.read_only && one.name !== name);
      if (!others.length) return "There is no other resource to swap with.";
      const other = select(others.map((one) => one.name));
      const swapped = await ask({
        title: `Swap ${name}`,
        content: [field("With", other, "The two exchange their names, and no request fails.")],
        submit: ["Swap", () => call("POST", `${resourcePath(name)}/swap`, { with: other.value })],
      });
      return swapped && `${name} and ${other.value} have exchanged their names.`;
    },
    delete: (name) =>
      ask({
        title: `Delete ${name}`,
        content: [h("p", {}, "Its connections close, and its settings and password are lost.")],
        submit: [
          "Delete",
          () => call("DELETE", resourcePath(name)).then(() => `${name} is deleted.`),
        ],
      }),
    async export() {
      const href = URL.createObjectURL(new Blob([await call("GET", "v1/export")]));
      h("a", { href, download: "resources.toml" }).click();
      URL.revokeObjectURL(href);
      return "Exported, without the secrets.";
    },
    async import() {
      const file = input({ type: "file", required: true });
      const done = await ask({
        title: "Import",
        content: [field("TOML file", file, "Names that are taken are skipped.")],
        submit: ["Import", async () => call("POST", "v1/import", await file.files?.[0].text())],
      });
      const skipped = done?.skipped.length ? `; skipped ${done.skipped.join(", ")}` : "";
      return done && `Added ${done.added.length}${skipped}.`;
    },
  },
};
