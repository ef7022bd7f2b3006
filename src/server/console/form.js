// The form for a resource, from its adapter's parameters and the API's own description.

import { Problem, call, exchange, resourcePath } from "./api.js";
import { ask, field, input, select } from "./dialog.js";
import { h, span } from "./dom.js";
import { Url } from "./url.js";

/** @typedef {import("./url.js").Parameter} Parameter */
/** @typedef {import("./dialog.js").Control} Control */
/** @typedef {{ name: string, model: string, schemes: string[], url_forms: string[], parameters: Parameter[] }} Type */
/** @typedef {Record<string, any>} Keys */
/** @typedef {{ key: string, node: HTMLElement, read: () => unknown }} Setting */

const FIRST_KEYS = ["enabled", "shared_with", "min", "max", "wait_timeout"];

/**
 * @param {{ server_version: string?, warning: string?, ping: number, encrypted: boolean?, verified: boolean? }} checked
 */
export function connected({ server_version, warning, ping, encrypted, verified }) {
  const server = server_version ? ` to ${server_version}` : "";
  const tls = verified
    ? "encrypted and its certificate verified"
    : "encrypted, but its certificate is not verified";
  const link =
    typeof encrypted === "boolean" ? `The link is ${encrypted ? tls : "not encrypted"}. ` : "";
  return `Connected${server}; a ping took ${span(ping)}. ${link}${warning ?? ""}`.trim();
}

/**
 * A key beside the URL. An empty field reads as null, which stands for the default.
 * @param {string} key
 * @param {Parameter["kind"]} kind
 * @param {string} about
 * @param {unknown} value
 * @returns {Setting}
 */
function setting(key, kind, about, value) {
  const control = controlFor(kind);
  control.value = Array.isArray(value) ? value.join("\n") : String(value ?? "");
  const shown = control.value;
  const read = () => {
    const text = control.value;
    if (text === shown) return value ?? null;
    if (text.trim() === "") return null;
    if (kind === "array") return text.split("\n").flatMap((line) => line.trim() || []);
    if (kind === "boolean" || (key === "budget" && text === "false")) return text === "true";
    return kind === "integer" && /^\d+$/.test(text.trim()) ? Number(text) : text;
  };
  const help = kind === "array" ? `${about} One on each line.` : about;
  return { key, node: field(key, control, help), read };
}

/** @param {Parameter["kind"]} kind @returns {Control} */
function controlFor(kind) {
  if (typeof kind === "object") return select(["", ...kind.choice]);
  if (kind === "boolean") return select(["", "true", "false"]);
  if (kind === "array" || kind === "lines") return h("textarea", { rows: 2, spellcheck: "false" });
  return input({ inputmode: kind === "integer" ? "numeric" : undefined });
}

/** @param {string} title @param {Node[]} nodes */
const folded = (title, nodes) =>
  h("details", {}, h("summary", {}, title), h("div", { class: "fields" }, ...nodes));

/** The fields of one type. They edit `address`, and follow it. */
class TypeFields {
  /**
   * @param {Type} type
   * @param {HTMLInputElement} address
   * @param {Keys} old
   * @param {boolean} isAdmin
   * @param {Setting[]} general Those of every type.
   */
  constructor(type, address, old, isAdmin, general) {
    this.type = type;
    this.address = address;
    // Kept while the fields are edited, since a half-typed host would be split wrongly.
    this.edited = this.url();
    /** @type {Setting[]} */
    this.settings = [];
    /** @type {Map<Parameter, Control>} */
    this.parts = new Map();
    /** @type {[Node[], Node[]]} */
    const [main, options] = [[], []];
    this.scheme = select(type.schemes);
    this.scheme.oninput = () => {
      this.edited.scheme = this.scheme.value;
      address.value = `${this.edited}`;
    };
    if (!this.edited.isLocal && type.schemes.length > 1) main.push(field("scheme", this.scheme));
    for (const parameter of type.parameters) {
      const { name, place, kind, secret } = parameter;
      if (kind === "local_path" && !isAdmin) continue;
      // The URL's spelling of a pool setting would be a second field of the same name.
      if (place === "query" && general.some((one) => one.key === name)) continue;
      const kept = secret && old.name ? " Leave it empty to keep the stored one." : "";
      const usual = parameter.default ? ` Default ${parameter.default}.` : "";
      const about = parameter.about + usual + kept;
      if (place === "setting") {
        this.settings.push(setting(name, secret ? "lines" : kind, about, old[name]));
        options.push(...this.settings.slice(-1).map((one) => one.node));
        continue;
      }
      const control = secret
        ? input({ type: "password", autocomplete: "new-password" })
        : controlFor(kind);
      if (place === "password") {
        this.settings.push({ key: "password", node: control, read: () => control.value || null });
      } else {
        this.parts.set(parameter, control);
      }
      if (!secret) {
        control.oninput = () => (address.value = `${this.edited.set(parameter, control.value)}`);
      }
      (place === "query" ? options : main).push(field(name, control, about));
    }
    this.nodes = [
      h("div", { class: "fields" }, ...main),
      folded(`Options of ${type.name}`, options),
    ];
    this.follow();
  }

  url() {
    const isLocal = !this.type.parameters.some((one) => one.place === "host");
    const url = new Url(this.address.value, isLocal, this.type.url_forms.includes("lone_password"));
    url.scheme ||= this.type.schemes[0];
    return url;
  }

  follow() {
    this.edited = this.url();
    this.scheme.value = this.edited.scheme.toLowerCase();
    for (const [parameter, control] of this.parts) {
      if (!parameter.secret) control.value = this.url().get(parameter);
    }
  }

  /** With the secrets that belong in it, which the visible one leaves out. */
  wholeUrl() {
    let whole = this.address.value.trim();
    for (const [parameter, control] of this.parts) {
      if (parameter.secret && control.value) whole = `${this.url().set(parameter, control.value)}`;
    }
    return whole || null;
  }
}

/**
 * Tells what has changed elsewhere, and what saving once more would undo of that.
 * @param {string} name
 * @param {string[]} keys
 * @param {Keys} before
 * @param {Keys} now
 * @param {Keys} changes
 */
function staleness(name, keys, before, now, changes) {
  const shown = (/** @type {unknown} */ value) => JSON.stringify(value ?? null);
  const lines = keys
    .filter((key) => shown(before[key]) !== shown(now[key]))
    .map((key) => {
      const fate = key in changes ? "Saving again replaces that with yours" : "That will stay";
      return `${key} is now ${now[key] === undefined ? "unset" : shown(now[key])}. ${fate}.`;
    });
  return [`Nothing was saved: ${name} has been changed elsewhere.`, ...lines].join("\n");
}

/**
 * Asks for a new resource, or with a name for changes to that one.
 * @param {import("./api.js").Me} me
 * @param {string} [name]
 */
export async function edit(me, name) {
  const isAdmin = me.role === "admin";
  /** @type {[{ types: Type[] }, Keys, { answer: Keys, revision: string? }]} */
  const [all, api, first] = await Promise.all([
    call("GET", "v1/types"),
    call("GET", "openapi.json"),
    name ? exchange("GET", resourcePath(name)) : { answer: {}, revision: null },
  ]);
  const old = first.answer;
  let known = first;
  const isRemote = (/** @type {Type} */ type) => type.parameters.some((p) => p.place === "host");
  const types = all.types.filter((type) => isAdmin || isRemote(type) || type.name === old.type);

  /** @type {[string, Keys][]} */
  const described = Object.entries(api.components.schemas.Definition.properties);
  const general = described.flatMap(([key, schema]) => {
    const about =
      schema.description ??
      schema.oneOf?.find((/** @type {Keys} */ one) => one.description)?.description ??
      "";
    const isHidden =
      key === "url" || key === "password" || (!isAdmin && about.includes("For admins"));
    return isHidden ? [] : [setting(key, [schema.type ?? "string"].flat()[0], about, old[key])];
  });

  const nameInput = input({ required: true, pattern: "[A-Za-z0-9_.\\-]{1,64}" });
  const typeSelect = select(types.map((type) => type.name));
  const address = input({ class: "mono" });
  const forget = input({ type: "checkbox" });
  const ofType = h("div", { class: "field" });
  const databases = types.filter((type) => type.model === "tables" && isRemote(type));
  typeSelect.value = old.type ?? (databases.at(-1) ?? types[0]).name;
  address.value = old.url ?? "";
  const build = () => {
    const type = types.find((one) => one.name === typeSelect.value) ?? types[0];
    const built = new TypeFields(type, address, old, isAdmin, general);
    address.placeholder = type.schemes.map((scheme) => `${scheme}:`).join("  ");
    ofType.replaceChildren(...built.nodes);
    return built;
  };
  let fields = build();
  typeSelect.onchange = () => {
    address.value = "";
    fields = build();
  };
  address.oninput = () => {
    const written = address.value.trim().toLowerCase();
    const scheme = written.replace(/^jdbc:/, "").split(/[+:]/)[0];
    const type = types.find((one) => address.value.includes(":") && one.schemes.includes(scheme));
    if (type && type !== fields.type) {
      typeSelect.value = type.name;
      fields = build();
    }
    fields.follow();
  };

  /** Only what differs, so that a secret which is not shown is not lost. */
  const changes = () => {
    const entries = [...general, ...fields.settings].map((one) => [one.key, one.read()]);
    /** @type {Keys} */
    const keys = { url: fields.wholeUrl(), ...Object.fromEntries(entries) };
    const isChanged = (/** @type {string} */ key) =>
      JSON.stringify(keys[key]) !== JSON.stringify(old[key] ?? null);
    const changed = Object.fromEntries(Object.entries(keys).filter(([key]) => isChanged(key)));
    const secrets = fields.type.parameters.filter((one) => one.secret && one.place !== "query");
    for (const secret of forget.checked ? secrets : []) changed[secret.name] ??= null;
    return changed;
  };
  const nodes = (/** @type {boolean} */ first) =>
    general.filter((one) => FIRST_KEYS.includes(one.key) === first).map((one) => one.node);
  const testPath = name ? `${resourcePath(name)}/test` : "v1/test";
  const save = async () => {
    if (!name) return call("POST", "v1/resources", { name: nameInput.value, ...changes() });
    try {
      return (await exchange("PATCH", resourcePath(name), changes(), known.revision)).answer;
    } catch (error) {
      if (!(error instanceof Problem && error.status === 412)) throw error;
      const before = known.answer;
      known = await exchange("GET", resourcePath(name));
      const keys = ["url", ...[...general, ...fields.settings].map((one) => one.key)];
      throw new Problem(412, staleness(name, keys, before, known.answer, changes()));
    }
  };
  const saved = await ask({
    title: name ? `Change ${name}` : "New resource",
    content: [
      h("div", { class: "fields" }, !name && field("Name", nameInput), field("Type", typeSelect)),
      field("URL", address, "Paste one, or fill in the fields below."),
      ofType,
      h("label", { hidden: !name }, forget, " Forget the stored password and secret headers"),
      h("div", { class: "fields" }, ...nodes(true)),
      folded("More pool settings", nodes(false)),
    ],
    trial: ["Test connection", async () => connected(await call("POST", testPath, changes()))],
    submit: ["Save", save],
  });
  return saved && `${saved.name} is saved, and ${saved.state}.`;
}
