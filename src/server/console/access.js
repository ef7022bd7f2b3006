// The pages of tokens and of the audit log.

import { call } from "./api.js";
import { ask, field, input, select } from "./dialog.js";
import { button, h, row, table } from "./dom.js";

/** @typedef {Record<string, string>} Line */

const PAGE = 100;

/** @param {string} time */
const local = (time) => h("time", { datetime: time, title: time }, new Date(time).toLocaleString());

/** @type {import("./api.js").Page} */
export const tokens = {
  title: "Tokens",
  forAdmins: true,
  async render() {
    /** @type {Line[]} */
    const all = (await call("GET", "v1/tokens")).tokens;
    const rows = all.map(({ id, user, role, label, created, expires }) =>
      row(
        id,
        id,
        user,
        role,
        label,
        local(created),
        expires ? local(expires) : "never",
        button("Revoke", "revoke", id),
      ),
    );
    const create = button("New token", "create", undefined, { class: "primary" });
    return [
      h("div", { class: "row" }, h("h1", {}, "Tokens"), create),
      h(
        "section",
        { class: "card" },
        table(["Id", "User", "Role", "Label", "Created", "Expires", "Actions"], rows),
      ),
    ];
  },
  actions: {
    async create() {
      const [user, role, label] = [input({ required: true }), select(["user", "admin"]), input()];
      const lasts = input();
      const body = () => ({
        user: user.value,
        role: role.value,
        label: label.value,
        expires_in: lasts.value.trim() || undefined,
      });
      const created = await ask({
        title: "New token",
        content: [
          field("User", user, "Resources belong to this name, whichever of its tokens made them."),
          field("Role", role),
          field("Label", label, "What it is for."),
          field("Expires in", lasts, "Such as 12h or 90d. If it is empty, never."),
        ],
        submit: ["Create", () => call("POST", "v1/tokens", body())],
      });
      if (!created) return;
      const secret = input({ readonly: true, class: "mono", value: created.token });
      secret.onfocus = () => secret.select();
      const content = [field("Token", secret, "Copy it now. It is not shown again.")];
      await ask({ title: `Token for ${created.user}`, content });
    },
    revoke: (id) =>
      ask({
        title: `Revoke token ${id}`,
        content: [h("p", {}, "Its next call is refused. Its user's resources stay.")],
        submit: ["Revoke", () => call("DELETE", `v1/tokens/${id}`).then(() => "Revoked.")],
      }),
  },
};

let before = "";

/** @type {import("./api.js").Page} */
export const audit = {
  title: "Audit log",
  forAdmins: true,
  async render() {
    const query = `limit=${PAGE}${before && `&before=${before}`}`;
    /** @type {Line[]} */
    const changes = (await call("GET", `v1/audit?${query}`)).changes;
    const rows = changes.map(({ id, time, user, action, subject, detail }) =>
      row(id, local(time), user, action, subject, detail),
    );
    const newest = before && button("Newest", "page");
    const last = changes[PAGE - 1];
    const older = last && button("Older", "page", last.id, { "aria-label": undefined });
    return [
      h("div", { class: "row" }, h("h1", {}, "Audit log"), newest, older),
      h("section", { class: "card" }, table(["Time", "User", "Action", "Subject", "Detail"], rows)),
    ];
  },
  actions: { page: (id) => void (before = id) },
};
