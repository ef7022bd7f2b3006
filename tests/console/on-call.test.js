// The console as someone on call uses it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { ADMIN, field, open, press, shoot, told } from "./rig.js";

const FLOWS = `
[resources.here]
url = "file:."
[resources.orders]
url = "sqlite:orders.db?mode=rwc"
on_connect = ["create table if not exists item (id integer check (id > 0))"]
[flows.import]
from = { resource = "here", what = "*.csv", after = "delete", settle = "0s" }
to = { resource = "orders", what = "item" }
failed = { resource = "here", what = "rejected/" }
wait = "50ms"
[flows.stuck]
from = { resource = "here", what = "missing/", after = "delete" }
to = { resource = "orders", what = "item" }
`;

/** A service that answers after `delay` ms. @param {import("node:test").TestContext} t @param {number} delay */
async function service(t, delay) {
  const server = createServer((_, reply) => setTimeout(() => reply.end("{}"), delay));
  await once(server.listen(0, "127.0.0.1"), "listening");
  const stop = () => void server.close().closeAllConnections();
  t.after(stop);
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  return { url: `http://127.0.0.1:${port}`, stop };
}

test("among 200 resources, those in trouble come first with their causes, and any can be found", async (t) => {
  const { page, call, signIn } = await open(t, "");
  const doomed = await service(t, 0);
  /** @type {Record<number, string>} */
  const odd = {
    150: `url = "${doomed.url}"`,
    160: 'url = "sqlite::memory:"\nmax = 1',
    170: 'url = "sqlite:missing/a.db"',
  };
  const table = (/** @type {unknown} */ _, /** @type {number} */ nth) =>
    `[resources.r${nth}]\nenabled = true\n${odd[nth] ?? 'url = "file:."'}\n`;
  await call("POST", "v1/import", Array.from({ length: 200 }, table).join(""));
  await call("POST", "v1/resources/r150/get", { what: "a" });
  doomed.stop();
  await call("POST", "v1/scopes", { resources: ["r160"], timeout: "10m" });
  const hasty = { what: "select 1", wait_timeout: "100ms" };
  await assert.rejects(call("POST", "v1/resources/r160/get", hasty));
  await signIn(ADMIN, "Overview");

  const trouble = page.getByRole("region", { name: "In trouble" });
  await trouble.getByText("In trouble: 3 of 200").waitFor();
  await trouble.getByRole("row", { name: /r150 http .*down .*refused/ }).waitFor();
  await trouble.getByRole("row", { name: /r160 sqlite .*exhausted .*admin has held/ }).waitFor();
  await trouble.getByRole("row", { name: /r170 sqlite .*starting .*missing/ }).waitFor();
  assert.deepEqual(await trouble.getByRole("rowheader").allTextContents(), [
    "r150",
    "r160",
    "r170",
  ]);
  assert.ok(((await trouble.boundingBox())?.y ?? Infinity) < 250);
  await shoot(page, "trouble");

  await page.getByLabel("Search").pressSequentially("R199");
  await trouble.getByText("In trouble: 0 of 1", { exact: true }).waitFor();
  await page.locator("summary", { hasText: "r199" }).waitFor();
  await page.getByRole("link", { name: "Resources" }).click();
  await page.getByRole("heading", { name: "Resources" }).waitFor();
  await page.getByLabel("State").selectOption("in trouble");
  await page.getByLabel("Type of resource").selectOption("sqlite");
  await page.getByRole("rowheader", { name: "r150" }).waitFor({ state: "detached" });
  assert.deepEqual(await page.getByRole("rowheader").allTextContents(), ["r160", "r170"]);

  await page.getByRole("link", { name: "Holders" }).click();
  await page
    .getByRole("row", { name: /admin scope r160/ })
    .getByRole("button")
    .click();
  await press(page, "End");
  await page.getByText("no scope is open").waitFor();
  await call("POST", "v1/resources/r160/get", { what: "select 1" });
});

test("a flow's failures are its store's after a restart and a replay, and it can be paused", async (t) => {
  const { page, call, signIn, restart } = await open(t, FLOWS);
  await signIn(ADMIN, "Flows");
  const row = (/** @type {RegExp} */ name) => page.getByRole("row", { name }).waitFor();
  const refused = Array.from({ length: 12 }, (_, nth) => `-${nth}\n`).join("");
  await call("POST", "v1/resources/here/put?what=<i>may.csv", `id\n1\n${refused}3\n`);
  await row(/import .*idle here, orders 14 2 12 0/);
  await row(/stuck .*failed .*missing/);
  await shoot(page, "flows");

  await restart();
  await page.reload();
  await row(/import .*idle here, orders 0 0 12 0/);
  const listed = page.getByRole("cell", { name: /here\/<i>may.csv, line/ });
  assert.equal(await listed.count(), 12);

  for (const what of ["drop table item", "create table item (id integer check (id > -10))"]) {
    await call("POST", "v1/resources/orders/put", { what });
  }
  await press(page, "Replay import");
  await page.getByText("Replay finished: 10 delivered, 2 failed").waitFor();
  await row(/import .*idle here, orders 0 0 2 0/);
  assert.equal(await listed.count(), 2);

  await press(page, "Pause import");
  await row(/import .*paused/);
  await call("POST", "v1/resources/here/put?what=june.csv", "id\n7\n");
  await press(page, "Resume import");
  await row(/import .*idle here, orders 1 1 2 0/);
  await call("POST", "v1/resources/here/put?what=missing/a.csv", "id\n8\n");
  await press(page, "Restart stuck");
  await row(/stuck .*idle here, orders 1 1 0/);
});

test("a stale form is refused and keeps what was typed, and a second click or a late Cancel undoes nothing", async (t) => {
  const { page, call, signIn } = await open(t, "");
  await call("POST", "v1/resources", {
    name: "db",
    url: "sqlite::memory:",
    shared_with: ["ann", "bob"],
  });
  await signIn(ADMIN, "Resources");
  const stored = () => call("GET", "v1/resources/db");
  /** Its second click comes when the first has had its effect. @param {string} name @param {string} effect */
  async function doubleClick(name, effect) {
    await press(page, name);
    await page.getByText(effect).waitFor();
    await page.locator("dialog, main:not(:has([aria-disabled]))").first().waitFor();
    await page.mouse.down({ clickCount: 2 });
    await page.mouse.up({ clickCount: 2 });
  }

  await press(page, "Change db");
  await field(page, "shared_with").fill("ann\nbob\neve");
  await field(page, "max").fill("4");
  await call("PATCH", "v1/resources/db", { shared_with: ["ann"] });
  await doubleClick("Save", 'shared_with is now ["ann"]');
  await shoot(page, "stale");
  assert.equal(await field(page, "shared_with").inputValue(), "ann\nbob\neve");
  assert.deepEqual((await stored()).shared_with, ["ann"]);

  await field(page, "shared_with").fill("ann\neve");
  /** @type {Promise<import("playwright-core").Route>} */
  const held = new Promise((hold) => page.route("**/v1/resources/db", hold, { times: 1 }));
  await press(page, "Save");
  await held;
  await press(page, "Cancel");
  await told(page, "too late to cancel");
  await (await held).continue();
  await told(page, "db is saved");
  assert.deepEqual([(await stored()).shared_with, (await stored()).max], [["ann", "eve"], 4]);

  await doubleClick("Enable db", "db is enabled");
  await press(page, "Suspend db");
  await doubleClick("Resume db", "db serves again");
  await press(page, "Reset db");
  await told(page, "db replaces");
  /** @type {{ action: string }[]} */
  const changes = (await call("GET", "v1/audit")).changes;
  const actions = changes.slice(0, 7).map((one) => one.action);
  assert.deepEqual(actions.reverse(), [
    "register",
    "change",
    "change",
    "enable",
    "suspend",
    "resume",
    "reset",
  ]);
});

test("the latency chart agrees with the client's own timing", async (t) => {
  const { page, call, signIn } = await open(t, "");
  const { url } = await service(t, 260);
  await call("POST", "v1/resources", { name: "slow", url, enabled: true });
  await signIn(ADMIN, "Overview");
  const legend = page.getByText(/p99 [\d.]+ m?s/);
  let [longest, shown] = [0, ""];
  const watch = legend.textContent().then((text) => (shown = text ?? ""));
  while (!shown) {
    const began = performance.now();
    await call("POST", "v1/resources/slow/get", { what: "a" });
    longest = Math.max(longest, performance.now() - began);
  }
  await watch;
  const [, amount, unit] = shown.split(" ").slice(-3);
  const millis = Number(amount) * (unit === "s" ? 1000 : 1);
  assert.ok(millis >= 260 / 1.1 && millis <= longest * 1.15, `${shown}, beside ${longest} ms`);
  await page.getByText(/more connections would help|enough connections/).waitFor();
});

test("at a phone's width, nothing on any page or in the form is cut off", async (t) => {
  const { page, call, signIn } = await open(
    t,
    `[budgets.main]\nmax = 9\n[defaults]\nbudget = "main"\n${FLOWS}`,
  );
  await page.setViewportSize({ width: 360, height: 740 });
  const name = "a".repeat(64);
  await call("POST", "v1/resources", {
    name,
    url: `postgres://app@${"b".repeat(60)}.invalid/shop`,
  });
  await call("POST", "v1/resources/here/put?what=may.csv", "id\n-1\n");
  await call("POST", "v1/scopes", { resources: ["here"], timeout: "10m" });
  const cutOff = () =>
    page.evaluate(() =>
      [...document.querySelectorAll("body *")]
        .filter((one) => one.checkVisibility() && one.getBoundingClientRect().right > innerWidth)
        .map((one) => one.outerHTML.slice(0, 80)),
    );
  await signIn(ADMIN, "Flows");
  await page.getByText("may.csv, line 2").waitFor();
  for (const link of ["Flows", "Overview", "Holders", "Tokens", "Audit log", "Resources"]) {
    await page.getByRole("link", { name: link }).click();
    await page.getByRole("heading", { name: link, exact: true }).waitFor();
    await shoot(page, `phone-${link}`);
    assert.deepEqual(await cutOff(), [], link);
  }
  await press(page, `Change ${name}`);
  await page.getByText("Options of postgres").click();
  await page.getByText("More pool settings").click();
  await shoot(page, "phone-form");
  assert.deepEqual(await cutOff(), []);
});

test("the form of each type makes a resource from its fields alone, and shows them again", async (t) => {
  const { page, call, signIn } = await open(t, "");
  await signIn(ADMIN, "Resources");
  /** @type {import("../../src/server/console/form.js").Type[]} */
  const types = (await call("GET", "v1/types")).types;
  assert.equal(types.length, 11);
  /** @type {Record<string, string>} */
  const values = {
    user: "a@b c",
    password: "p@ss/w:rd",
    host: "db.invalid",
    port: "1234",
    path: "1",
  };
  for (const { name, parameters } of types) {
    await press(page, "New resource");
    await field(page, "Name").fill(name);
    await field(page, "Type").selectOption(name);
    const typed = parameters.filter((one) => one.place in values);
    for (const one of typed) await field(page, one.name).fill(values[one.place]);
    await press(page, "Save");
    await told(page, `${name} is saved`);
    const saved = await call("GET", `v1/resources/${name}`);
    assert.deepEqual([saved.type, saved.has_password], [name, typed.some((one) => one.secret)]);

    await press(page, `Change ${name}`);
    await page.getByText(`Options of ${name}`).click();
    for (const one of parameters) {
      const expected = one.secret ? "" : (values[one.place] ?? "");
      assert.equal(await field(page, one.name).inputValue(), expected, `${one.name} of ${name}`);
    }
    if (name === "http") await field(page, "scheme").selectOption("https");
    if (name === "http") await field(page, "password").fill("again");
    await press(page, "Save");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    const url = name === "http" ? saved.url.replace("http", "https") : saved.url;
    assert.deepEqual(await call("GET", `v1/resources/${name}`), { ...saved, url });
  }
});
