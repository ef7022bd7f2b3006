// The flows of the settings file, and what their failure stores hold.

import { call, causeOf } from "./api.js";
import { button, count, h, row, status, table } from "./dom.js";

/** @typedef {{ origin: string, reason: string }} Failure */
/** @typedef {{ state: string, delivered: number, failed: number, dropped: number, error: string? }} Replay */
/** @typedef {{ name: string, state: string, resources: string[], read: number, delivered: number, failed: number, restarts: number, error: string?, failures: Failure[], has_failure_store: boolean, replay: Replay? }} Flow */
/** @typedef {{ count: number, has_more: boolean, failures: Failure[] }} Stored */
/** @typedef {{ at: number, mark: string, isBusy: boolean, stored?: Stored, error?: string }} Reading */

const HEADINGS = [
  "Flow",
  "State",
  "Resources",
  "Read",
  "Delivered",
  "Failed",
  "Restarts",
  "Actions",
];

/** A store is read again after this long, or once its flow has something new to tell. */
const READ_EVERY_MS = 5000;

/** @type {Map<string, Reading>} */
const readings = new Map();

/** @param {string} name */
const flowPath = (name) => `v1/flows/${encodeURIComponent(name)}`;

/**
 * Begins to read a flow's store if that is due. The page does not wait, as for a store that is down.
 * @param {Flow} flow
 */
function reading({ name, failed, replay }) {
  const [mark, at] = [JSON.stringify([failed, replay]), performance.now()];
  const last = readings.get(name) ?? { at, mark: "", isBusy: false };
  if (!last.isBusy && (last.mark !== mark || at - last.at > READ_EVERY_MS)) {
    readings.set(name, { ...last, isBusy: true });
    const done = (/** @type {Partial<Reading>} */ found) =>
      readings.set(name, { at: performance.now(), mark, isBusy: false, ...found });
    call("GET", `${flowPath(name)}/failures`).then(
      (stored) => done({ stored }),
      (error) => done({ error: causeOf(error) }),
    );
  }
  return last;
}

/** @param {Stored} stored */
const number = (stored) => `${stored.has_more ? "over " : ""}${count(stored.count)}`;

/** @param {Flow} flow @param {Reading} [read] */
function summary(flow, read) {
  const { name, state, error } = flow;
  const condition = h("td", {}, status(state), error && h("p", { class: "cause bad" }, error));
  const failed = read ? (read.stored ? number(read.stored) : "–") : count(flow.failed);
  const actions = h(
    "div",
    { class: "row" },
    state === "paused" ? button("Resume", "restart", name) : button("Pause", "pause", name),
    state !== "paused" && button("Restart", "restart", name),
    flow.has_failure_store && state !== "replaying" && button("Replay", "replay", name),
  );
  const counts = [count(flow.read), count(flow.delivered), failed, count(flow.restarts)];
  return row(name, name, condition, flow.resources.join(", "), ...counts, actions);
}

/** @param {Replay} replay */
function outcome({ state, delivered, failed, dropped, error }) {
  const counts = `${count(delivered)} delivered, ${count(failed)} failed, ${count(dropped)} dropped`;
  return h(
    "p",
    { class: `cause ${error ? "bad" : "quiet"}` },
    `Replay ${state}: ${counts}. ${error ?? ""}`,
  );
}

/** @param {Flow} flow @param {Reading} [read] */
function failures({ name, failures, replay }, read) {
  const listed = read ? (read.stored?.failures ?? []) : failures;
  const rows = listed.map(({ origin, reason }, index) =>
    row(index, origin, h("p", { class: "cause" }, reason)),
  );
  const more =
    read?.stored &&
    read.stored.count > rows.length &&
    `${rows.length} of ${number(read.stored)} are shown.`;
  return h(
    "section",
    { class: "card", "data-key": name, hidden: !rows.length && !replay && !read?.error },
    h("h2", {}, read ? `Failure store of ${name}` : `Last failures of ${name}`),
    replay && outcome(replay),
    h("p", { class: "cause bad" }, read?.error),
    rows.length > 0 && table(["Origin", "Reason"], rows.reverse()),
    h("p", { class: "quiet" }, more),
  );
}

/** @param {string} action @param {string} done */
const command = (action, done) => async (/** @type {string} */ name) => {
  await call("POST", `${flowPath(name)}/${action}`);
  return `${name} ${done}.`;
};

/** @type {import("./api.js").Page} */
export const flows = {
  title: "Flows",
  forAdmins: true,
  async render() {
    /** @type {Flow[]} */
    const all = (await call("GET", "v1/flows")).flows;
    const reads = all.map((flow) => (flow.has_failure_store ? reading(flow) : undefined));
    const none = "There is none. Add a [flows.NAME] to the settings file, and send SIGHUP.";
    const rows = all.map((flow, index) => summary(flow, reads[index]));
    const about =
      "Failed is what a failure store holds now. The rest counts from the server's start.";
    return [
      h("div", { class: "row" }, h("h1", {}, "Flows")),
      h(
        "section",
        { class: "card" },
        all.length > 0 && table(HEADINGS, rows),
        h("p", { class: "quiet" }, all.length ? about : none),
      ),
      ...all.map((flow, index) => failures(flow, reads[index])),
    ];
  },
  actions: {
    pause: command("pause", "is paused"),
    restart: command("restart", "has started again"),
    replay: command("replay", "replays its failures"),
  },
};
