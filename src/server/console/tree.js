// The supervision tree: the broker, a supervisor for each type, its pools and their connections.

import { count, h, row, span, status, table } from "./dom.js";

/**
 * @typedef {object} Connection
 * @property {number} number
 * @property {string} state
 * @property {number} age
 * @property {number} uses
 * @property {number} in_flight
 * @property {string?} session
 * @property {{ label: string?, site: string, held: number }?} holder
 */

/**
 * @typedef {object} Pool
 * @property {string} name
 * @property {string} type
 * @property {{ state: string, cause?: string }} health
 * @property {number} max
 * @property {number} idle
 * @property {number} leased
 * @property {number} waiting
 * @property {number} in_flight
 * @property {string?} budget
 * @property {Record<string, number>} gets
 * @property {Record<string, number>} puts
 * @property {Record<string, number>} restarts
 * @property {number[]} latencies
 * @property {Connection[]} connections
 * @property {{ number: number, reason: string, ago: number }[]} last_closed
 */

/** Of more, the busiest are drawn. */
const MOST_POOLS = 100;

/** @param {number} number @param {string} noun */
const some = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/**
 * @param {string} name
 * @param {boolean} open
 * @param {import("./dom.js").Child[]} remarks
 * @param {import("./dom.js").Child[]} children
 */
function branch(name, open, remarks, children) {
  const summary = h("summary", {}, h("strong", {}, name), ...remarks);
  return h("details", { "data-key": name, open }, summary, h("div", {}, ...children));
}

/** @param {string} text */
const quiet = (text) => h("span", { class: "quiet" }, text);

/** @param {Connection} connection */
function connectionRow({ number, state, age, uses, in_flight, session, holder }) {
  const held = holder && `${holder.label ?? holder.site}, for ${span(holder.held)}`;
  return row(number, `#${number}`, state, span(age), count(uses), count(in_flight), session, held);
}

/** @param {Pool} pool @param {boolean} open */
function poolBranch(pool, open) {
  const { health, leased, idle, max, waiting, in_flight, connections } = pool;
  const restarts = Object.values(pool.restarts).reduce((sum, more) => sum + more, 0);
  const closes = pool.last_closed.map(
    (one) => `#${one.number} ${one.reason}, ${span(one.ago)} ago`,
  );
  const headings = ["Connection", "State", "Age", "Uses", "In flight", "Session", "Holder"];
  const remarks = [
    status(health.state),
    quiet(`${leased} leased, ${idle} idle, of ${max}`),
    in_flight > 0 && quiet(`${some(in_flight, "request")} in flight`),
    waiting > 0 && h("span", { class: "warn" }, `${count(waiting)} waiting`),
    restarts > 0 && h("span", { class: "warn" }, some(restarts, "restart")),
  ];
  return branch(pool.name, open, remarks, [
    h("p", { class: "cause bad" }, health.cause),
    connections.length
      ? table(headings, connections.map(connectionRow))
      : h("p", { class: "quiet" }, "No connections."),
    h("p", { class: "quiet" }, closes.length > 0 && `Last closed: ${closes.join("; ")}`),
  ]);
}

/** @param {Pool[]} pools */
export function tree(pools) {
  const load = (/** @type {Pool} */ pool) =>
    pool.waiting + pool.leased + (["healthy", "unknown"].includes(pool.health.state) ? 0 : 1e9);
  const busiest = new Set([...pools].sort((a, b) => load(b) - load(a)).slice(0, MOST_POOLS));
  const types = [...new Set(pools.map((pool) => pool.type))].sort();
  const supervisors = types.map((type) => {
    const own = pools.filter((pool) => pool.type === type);
    const drawn = own.filter((pool) => busiest.has(pool));
    const more = own.length > drawn.length && `${some(own.length - drawn.length, "quieter pool")}`;
    return branch(
      type,
      true,
      [quiet(`supervisor of ${some(own.length, "pool")}`)],
      [
        ...drawn.map((pool) => poolBranch(pool, pools.length <= 5)),
        h("p", { class: "quiet" }, more && `and ${more}; choose one above to see it`),
      ],
    );
  });
  const connections = pools.reduce((sum, pool) => sum + pool.connections.length, 0);
  const none = h("p", { class: "quiet" }, "No resource of yours is enabled.");
  return branch(
    "broker",
    true,
    [quiet(some(connections, "connection"))],
    types.length ? supervisors : [none],
  );
}
