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
 * @property {string?} trouble
 * @property {{ sizing: string, reason: string, wait: number?, hold: number? }} advice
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

/** @type {Record<string, string>} */
const SIZINGS = {
  unknown: "Unknown whether more connections would help",
  enough: "It has enough connections",
  more_would_help: "More connections would help",
  more_would_not_help: "More connections would not help",
};

/** @param {Pool["advice"]} advice */
function adviceOf({ sizing, reason, wait, hold }) {
  const means =
    wait !== null && hold !== null ? ` Mean wait ${span(wait)}, hold ${span(hold)}.` : "";
  return h("p", { class: "quiet" }, `${SIZINGS[sizing]}: ${reason.replaceAll("`", "")}.${means}`);
}

/** @param {Pool} pool */
const isSound = (pool) => !pool.trouble && ["healthy", "unknown"].includes(pool.health.state);

/** @param {Pool} pool @param {boolean} open */
function poolBranch(pool, open) {
  const { health, leased, idle, max, waiting, in_flight, connections } = pool;
  const restarts = Object.values(pool.restarts).reduce((sum, more) => sum + more, 0);
  const closes = pool.last_closed.map(
    (one) => `#${one.number} ${one.reason}, ${span(one.ago)} ago`,
  );
  const headings = ["Connection", "State", "Age", "Uses", "In flight", "Session", "Holder"];
  const remarks = [
    status(pool.trouble ?? health.state),
    quiet(`${leased} leased, ${idle} idle, of ${max}`),
    in_flight > 0 && quiet(`${some(in_flight, "request")} in flight`),
    waiting > 0 && h("span", { class: "warn" }, `${count(waiting)} waiting`),
    restarts > 0 && h("span", { class: "warn" }, some(restarts, "restart")),
    pool.advice.sizing === "more_would_help" && h("span", { class: "warn" }, "too small"),
  ];
  return branch(pool.name, open, remarks, [
    h("p", { class: "cause bad" }, health.cause),
    adviceOf(pool.advice),
    connections.length
      ? table(headings, connections.map(connectionRow))
      : h("p", { class: "quiet" }, "No connections."),
    h("p", { class: "quiet" }, closes.length > 0 && `Last closed: ${closes.join("; ")}`),
  ]);
}

/** @param {Pool[]} pools */
export function tree(pools) {
  const load = (/** @type {Pool} */ pool) => pool.waiting + pool.leased + (isSound(pool) ? 0 : 1e9);
  const busiest = new Set([...pools].sort((a, b) => load(b) - load(a)).slice(0, MOST_POOLS));
  const types = [...new Set(pools.map((pool) => pool.type))].sort();
  const supervisors = types.map((type) => {
    const own = pools.filter((pool) => pool.type === type);
    const drawn = own.filter((pool) => busiest.has(pool));
    drawn.sort((a, b) => Number(isSound(a)) - Number(isSound(b)));
    const more = own.length > drawn.length && `${some(own.length - drawn.length, "quieter pool")}`;
    return branch(
      type,
      true,
      [quiet(`supervisor of ${some(own.length, "pool")}`)],
      [
        ...drawn.map((pool) => poolBranch(pool, pools.length <= 5)),
        h("p", { class: "quiet" }, more && `and ${more}; search for one to see it`),
      ],
    );
  });
  const connections = pools.reduce((sum, pool) => sum + pool.connections.length, 0);
  const none = h("p", { class: "quiet" }, "No enabled resource of yours matches.");
  return branch(
    "broker",
    true,
    [quiet(some(connections, "connection"))],
    types.length ? supervisors : [none],
  );
}
