// The first page: what is in trouble, charts, budgets and the supervision tree.

import { call } from "./api.js";
import { budgetCard } from "./budgets.js";
import { WINDOW_MS, chart } from "./chart.js";
import { count, h, row, span, status, table } from "./dom.js";
import { Finder, choice, isInTrouble, stateOf, worstFirst } from "./finder.js";
import { list } from "./resources.js";
import { tree } from "./tree.js";

/** @typedef {import("./tree.js").Pool} Pool */
/** @typedef {import("./budgets.js").Budget} Budget */
/** @typedef {{ at: number, leased: number, open: number, waiting: number, requests?: number, errors?: number, p50?: number, p99?: number }} Sample */

const MOST_IN_TROUBLE = 50;

const finder = new Finder();
/** The pool that is looked at; empty for all. */
let chosen = "";
/** @type {Sample[]} */
let samples = [];
/** @type {{ at: number, pools: Map<string, Pool> }} */
let earlier = { at: 0, pools: new Map() };

/**
 * Interpolates within its bucket.
 * @param {number} share
 * @param {number[]} counts
 * @param {number[]} bounds
 */
function quantile(share, counts, bounds) {
  let rank = share * counts.reduce((sum, more) => sum + more, 0);
  for (const [index, inBucket] of counts.entries()) {
    const low = bounds[index - 1] ?? 0;
    if (inBucket > 0 && rank <= inBucket)
      return low + ((bounds[index] ?? low) - low) * (rank / inBucket);
    rank -= inBucket;
  }
  return undefined;
}

/** @param {Pool[]} pools @param {number[]} bounds */
function takeSample(pools, bounds) {
  const at = performance.now();
  const seconds = (at - earlier.at) / 1000;
  // Too short a time gives no rate worth drawing.
  if (samples.length && seconds < 0.5) return;
  const sum = (/** @type {(pool: Pool) => number} */ read) =>
    pools.reduce((total, pool) => total + read(pool), 0);
  /** What a counter has gained. That of a new pool begins again. */
  const gain = (/** @type {(pool: Pool) => number} */ read) =>
    sum((pool) => Math.max(0, read(pool) - read(earlier.pools.get(pool.name) ?? pool)));
  const latencies = [...bounds, Infinity].map((_, index) =>
    gain((pool) => pool.latencies[index] ?? 0),
  );
  const errors = gain((pool) => pool.gets.error + pool.puts.error);
  const requests = errors + gain((pool) => pool.gets.ok + pool.puts.ok);
  const rates = samples.length ? { requests: requests / seconds, errors: errors / seconds } : {};
  samples = samples.filter((sample) => at - sample.at <= WINDOW_MS);
  samples.push({
    at,
    leased: sum((pool) => pool.leased),
    open: sum((pool) => pool.connections.length),
    waiting: sum((pool) => pool.waiting),
    p50: quantile(0.5, latencies, bounds),
    p99: quantile(0.99, latencies, bounds),
    ...rates,
  });
  earlier = { at, pools: new Map(pools.map((pool) => [pool.name, pool])) };
}

/** @param {import("./resources.js").Resource} resource @param {Pool} [pool] */
function causeOf(resource, pool) {
  if (resource.trouble === "exhausted" && pool) {
    const holders = pool.connections.flatMap(({ holder }) => holder ?? []);
    const [oldest] = holders.sort((a, b) => b.held - a.held);
    const causes = [
      oldest && `${oldest.label ?? oldest.site} has held a connection for ${span(oldest.held)}`,
      pool.budget && pool.leased < pool.max && `its budget ${pool.budget} has been full`,
    ];
    const held = causes.filter(Boolean).join("; ") || "it is recovering";
    return `${pool.leased} of ${pool.max} leased and ${count(pool.waiting)} waiting; ${held}`;
  }
  /** @type {Record<string, string>} */
  const usual = {
    hung: "its server gives no answer in time",
    starting: "its server has not answered yet",
    suspended: "its callers wait until it is resumed",
  };
  return resource.cause ?? usual[stateOf(resource)] ?? "its owner can see why";
}

/** @param {import("./resources.js").Resource[]} resources @param {Pool[]} pools */
function troubleCard(resources, pools) {
  const all = resources.filter(isInTrouble).sort(worstFirst);
  const rows = all.slice(0, MOST_IN_TROUBLE).map((one) => {
    const pool = pools.find(({ name }) => name === one.name);
    const cause = h("p", { class: "cause" }, causeOf(one, pool));
    return row(
      one.name,
      h("th", { scope: "row" }, one.name),
      one.type,
      status(stateOf(one)),
      cause,
    );
  });
  const more = all.length > rows.length && `${all.length - rows.length} more; narrow the search.`;
  return h(
    "section",
    { class: "card", "aria-label": "In trouble" },
    h("h2", {}, `In trouble: ${count(all.length)} of ${count(resources.length)}`),
    rows.length > 0 && table(["Resource", "Type", "State", "Cause"], rows),
    h("p", { class: "quiet" }, more),
  );
}

/** @type {import("./api.js").Page} */
export const overview = {
  title: "Overview",
  async render() {
    /** @type {[{ pools: Pool[], budgets: Budget[], latency_bounds: number[] }, import("./resources.js").Resource[]]} */
    const [{ pools, budgets, latency_bounds }, all] = await Promise.all([
      call("GET", "v1/stats"),
      list(),
    ]);
    if (chosen && !pools.some((pool) => pool.name === chosen)) [chosen, samples] = ["", []];
    const charted = pools.filter((pool) => !chosen || pool.name === chosen);
    takeSample(charted, latency_bounds);
    const found = all.filter(finder.matches);
    const names = new Set(found.map((one) => one.name));
    const shown = charted.filter((pool) => names.has(pool.name));
    const choices = pools.map((pool) => pool.name).filter((name) => names.has(name));
    const charts = [
      chart("Connections", samples, { leased: (s) => s.leased, open: (s) => s.open }, count, 2),
      chart("Waiting", samples, { callers: (s) => s.waiting }, count, 2),
      chart(
        "Requests a second",
        samples,
        { all: (s) => s.requests, failed: (s) => s.errors },
        count,
        2,
      ),
      chart("Latency", samples, { p50: (s) => s.p50, p99: (s) => s.p99 }, span, 0.001),
    ];
    return [
      h(
        "div",
        { class: "row" },
        h("h1", {}, "Overview"),
        choice("choose", "Resource", "All resources", choices, chosen),
      ),
      finder.controls(all),
      troubleCard(found, pools),
      h("div", { class: "charts" }, ...charts),
      budgetCard(budgets, pools),
      h("section", { class: "card tree" }, h("h2", {}, "Supervision tree"), tree(shown)),
    ];
  },
  actions: { ...finder.actions, choose: (name) => void ([chosen, samples] = [name, []]) },
};
