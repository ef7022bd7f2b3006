// A URL as the fields of a form. Only the part that is edited is written anew, so whatever an
// adapter takes and the browser's own parser does not, such as several hosts, stays as it is.

/**
 * @typedef {object} Parameter
 * @property {string} name
 * @property {"user" | "password" | "host" | "port" | "path" | "query" | "setting"} place
 * @property {string | { choice: string[] }} kind
 * @property {string | null} default
 * @property {boolean} secret
 * @property {string} about
 */

const PARTS =
  /^(?:((?:jdbc:)?[^:/?#]*):)?(?:\/\/(?:([^:/?#]*)(:[^/?#]*)?@)?([^/?#]*?)(?::(\d*))?(?=[/?#]|$))?([^?#]*)(?:\?([^#]*))?(.*)$/s;

/** @param {string} text */
function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

export class Url {
  /**
   * @param {string} text
   * @param {boolean} isLocal Whether its type has a path and no host.
   * @param {boolean} takesLonePassword Whether a word before the `@` without a colon is a password.
   */
  constructor(text, isLocal, takesLonePassword) {
    const [, scheme, user, password, host, port, path, query, rest] = PARTS.exec(text.trim()) ?? [];
    this.isLocal = isLocal;
    this.takesLonePassword = takesLonePassword;
    this.scheme = scheme ?? "";
    this.user = user ?? "";
    this.password = password ?? "";
    this.userIsSet = Boolean(password);
    this.host = isLocal ? "" : (host ?? "");
    this.port = port ?? "";
    this.path = isLocal ? (host ?? "") + (path ?? "") : (path ?? "").slice(1);
    this.query = query ? query.split("&") : [];
    this.fragment = rest ?? "";
  }

  /** @param {Parameter} parameter */
  get({ place, name }) {
    if (place === "user" || place === "host" || place === "path") return decode(this[place]);
    if (place === "port") return this.port;
    const pair = this.query.find((one) => one.startsWith(`${name}=`));
    return decode(pair?.slice(name.length + 1) ?? "");
  }

  /**
   * @param {Parameter} parameter
   * @param {string} value
   */
  set({ place, name }, value) {
    const escaped = encodeURIComponent(value);
    if (place === "user") [this.user, this.userIsSet] = [escaped, true];
    else if (place === "host") this.host = value.trim().replaceAll("/", "%2F");
    else if (place === "port") this.port = value.trim();
    else if (place === "path" && name === "vhost") this.path = escaped;
    else if (place === "path") this.path = escaped.replaceAll("%2F", "/").replaceAll("%3A", ":");
    else {
      this.query = this.query.filter((one) => !one.startsWith(`${name}=`));
      if (value) this.query.push(`${name}=${escaped}`);
    }
    return this;
  }

  toString() {
    const tail = (this.query.length ? `?${this.query.join("&")}` : "") + this.fragment;
    if (this.isLocal) {
      return `${this.scheme}:${this.path.startsWith("/") ? "//" : ""}${this.path}${tail}`;
    }
    const colon = this.user && this.takesLonePassword && this.userIsSet;
    const password = this.password.length > 1 ? this.password : colon ? ":" : "";
    const login = this.user || password ? `${this.user}${password}@` : "";
    const place = this.host + (this.port && `:${this.port}`) + (this.path && `/${this.path}`);
    return `${this.scheme}://${login}${place}${tail}`;
  }
}
