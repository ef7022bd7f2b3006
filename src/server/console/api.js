// Calls of the server. The token is sent as a header and never as a cookie, so no other site's
// request carries it.

/** @typedef {{ user: string, role: "admin" | "user" }} Me */

/**
 * @typedef {object} Page
 * @property {string} title
 * @property {boolean} [forAdmins]
 * @property {(me: Me) => Promise<Node[]>} render Fetches what it shows.
 * @property {Record<string, (subject: string, me: Me) => Promise<string | void> | void>} actions
 *   Each may give news to announce.
 */

export class Problem extends Error {
  /**
   * @param {number} status
   * @param {string} detail
   */
  constructor(status, detail) {
    super(detail);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (/** @type {string} */ value) => sessionStorage.setItem("token", value),
  forget: () => sessionStorage.removeItem("token"),
};

/**
 * @param {string} method
 * @param {string} path Relative, so that the console works under a proxy's prefix.
 * @param {object | string} [body]
 * @returns {Promise<any>} JSON as its value, and anything else as text.
 */
export const call = async (method, path, body) => (await exchange(method, path, body)).answer;

/**
 * The same with revisions: the call is refused unless `revision` is still the present one.
 * @param {string} method
 * @param {string} path
 * @param {object | string} [body]
 * @param {string?} [revision]
 * @returns {Promise<{ answer: any, revision: string? }>}
 */
export async function exchange(method, path, body, revision) {
  const headers = { Authorization: `Bearer ${token.get()}`, "If-Match": revision ?? "*" };
  const text = typeof body === "object" ? JSON.stringify(body) : body;
  const response = await fetch(path, { method, headers, body: text }).catch(() => {
    throw new Problem(0, "The server does not answer.");
  });
  const isJson = response.headers.get("Content-Type")?.includes("json");
  const answer = await (isJson ? response.json() : response.text());
  if (!response.ok) {
    throw new Problem(response.status, answer.detail ?? `The server answered ${response.status}.`);
  }
  return { answer, revision: response.headers.get("ETag") };
}

/** @param {string} name */
export const resourcePath = (name) => `v1/resources/${encodeURIComponent(name)}`;

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));
