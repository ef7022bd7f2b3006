// The console in a real Chromium, against the real binary. Screenshots go to target/screenshots.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { ADMIN, field, open, press, shoot, startEtcd, told } from "./rig.js";

/** @typedef {import("playwright-core").Page} Page */

const SETTINGS = `
[budgets.main]
max = 8
[resources.reports]
url = "sqlite:reports.db?mode=rwc"
budget = "main"
min = 2
`;

const MARKUP = `<img src=x onerror="document.title='broken'">`;

/** Types text in which a tab stands for that key. @param {Page} page @param {string} text */
async function type(page, text) {
  for (const part of text.split(/(\t)/)) {
    await (part === "\t" ? page.keyboard.press("Tab") : page.keyboard.type(part));
  }
}

/** Moves on with Tab alone. @param {Page} page @param {string} name */
async function tabTo(page, name) {
  const focused = page.locator(":focus");
  const target = page.getByLabel(name, { exact: true }).or(page.getByText(name, { exact: true }));
  await target.first().waitFor();
  for (let presses = 0; (await focused.and(target).count()) === 0; presses++) {
    assert.ok(presses < 100, `Tab does not reach ${name}`);
    await page.keyboard.press("Tab");
  }
}

test("a resource is made, tested and enabled by keyboard alone", async (t) => {
  const { page, call } = await open(t, "");
  await type(page, "wrong\n");
  await page.getByRole("alert").getByText("the token is unknown").waitFor();
  await type(page, `${ADMIN}\n`);
  for (const name of ["Resources", "New resource"]) {
    await tabTo(page, name);
    await page.keyboard.press("Enter");
  }
  await field(page, "Name").waitFor();
  await type(page, "shop\tsq\t\ta b.db");
  assert.equal(await field(page, "URL").inputValue(), "sqlite:a%20b.db");
  await tabTo(page, "Test connection");
  await page.keyboard.press("Enter");
  await told(page, "a b.db");

  await tabTo(page, "Options of sqlite");
  await page.keyboard.press("Enter");
  await type(page, "\trwc");
  await tabTo(page, "max");
  await type(page, "3");
  await tabTo(page, "Test connection");
  await page.keyboard.press("Enter");
  await told(page, "Connected to SQLite");
  await type(page, "\t\t\n");
  await told(page, "shop is saved, and disabled");

  await tabTo(page, "Enable shop");
  await page.keyboard.press("Enter");
  await page.getByRole("cell", { name: "healthy" }).waitFor();
  assert.equal(await page.locator(":focus").textContent(), "Disable");
  const { url, max, state } = await call("GET", "v1/resources/shop");
  assert.deepEqual([url, max, state], ["sqlite:a%20b.db?mode=rwc", 3, "enabled"]);
});

test("every action of the registry works, and a stored password is kept unseen", async (t) => {
  const { page, call, signIn } = await open(t, SETTINGS);
  const url = "postgres://app:s3cret@127.0.0.1:1/shop";
  await call("POST", "v1/resources", { name: "pg", url });
  for (const name of ["a", "b"]) {
    await call("POST", "v1/resources", { name, url: `sqlite:${name}?mode=memory`, enabled: true });
  }
  await signIn(ADMIN, "Resources");
  await page.getByText("from the settings file").waitFor();
  assert.equal(await page.getByRole("button", { name: "Delete reports" }).count(), 0);
  await shoot(page, "resources");

  await press(page, "Enable pg");
  await page.getByRole("dialog").getByText("filling the pool").waitFor();
  await page.keyboard.press("Escape");
  await press(page, "Change pg");
  assert.equal(await field(page, "port").inputValue(), "1");
  await field(page, "host").clear();
  await field(page, "host").pressSequentially("[::1]");
  assert.equal(await field(page, "URL").inputValue(), "postgres://app@[::1]:1/shop");
  await field(page, "host").fill("127.0.0.1");
  await field(page, "port").fill("2");
  await press(page, "Save");
  await told(page, "give `password` again");
  await shoot(page, "form");
  assert.ok(!(await page.content()).includes("s3cret"));
  await field(page, "port").fill("1");
  await field(page, "dbname").fill("new shop");
  await field(page, "shared_with").fill("ann\n bob\n");
  await press(page, "Save");
  await told(page, "pg is saved");
  const pg = await call("GET", "v1/resources/pg");
  assert.deepEqual(
    [pg.url, pg.has_password, pg.shared_with],
    ["postgres://app@127.0.0.1:1/new%20shop", true, ["ann", "bob"]],
  );

  await press(page, "Change pg");
  await page.getByLabel("Forget the stored password").check();
  await press(page, "Save");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal((await call("GET", "v1/resources/pg")).has_password, false);

  for (const [action, news] of [
    ["Suspend", "is suspended"],
    ["Resume", "serves again"],
    ["Reset", "replaces"],
    ["Test", "Connected"],
  ]) {
    await press(page, `${action} a`);
    await told(page, news);
  }
  await press(page, "Swap a");
  await field(page, "With").selectOption("b");
  await press(page, "Swap");
  await told(page, "exchanged");
  await press(page, "Rename a");
  await field(page, "New name").fill("c");
  await press(page, "Rename");
  await press(page, "Disable c");
  await told(page, "c is disabled");

  const [download] = await Promise.all([page.waitForEvent("download"), press(page, "Export")]);
  assert.match(await readFile(await download.path(), "utf8"), /\[resources\.c\]/);
  await press(page, "Delete c");
  await press(page, "Delete");
  await told(page, "c is deleted");
  await press(page, "Import");
  await field(page, "TOML file").setInputFiles(await download.path());
  await page.getByRole("dialog").getByRole("button", { name: "Import" }).click();
  await told(page, "Added 1; skipped b, pg");
  assert.equal((await call("GET", "v1/resources/c")).url, "sqlite:b?mode=memory");
});

test("tokens are made and revoked, a user sees less, and markup stays text", async (t) => {
  const { page, call, signIn } = await open(t, SETTINGS);
  await call("POST", "v1/resources", { name: "db", url: `sqlite:${MARKUP}`, shared_with: ["ann"] });
  await signIn(ADMIN, "Resources");
  await page.getByText(MARKUP).waitFor();
  await page.getByRole("link", { name: "Tokens" }).click();
  for (const user of ["ann", "bob"]) {
    await press(page, "New token");
    await field(page, "User").fill(user);
    await field(page, "Label").fill(MARKUP);
    await press(page, "Create");
    assert.match(await field(page, "Token").inputValue(), /^tg_/);
    await press(page, "Close");
  }
  await press(page, "Revoke 3");
  await press(page, "Revoke");
  await page.getByRole("cell", { name: "bob" }).waitFor({ state: "detached" });
  await page.getByText(MARKUP).waitFor();
  assert.equal(await page.locator("main img").count(), 0);
  await page.getByRole("link", { name: "Audit log" }).click();
  await page.getByText("revoke token").waitFor();

  const ann = await call("POST", "v1/tokens", { user: "ann" });
  await Promise.all([page.waitForEvent("load"), press(page, "Sign out")]);
  await signIn(ann.token, "Resources");
  await page.getByText("shared with you").waitFor();
  assert.deepEqual(await page.getByRole("link").allTextContents(), [
    "Overview",
    "Resources",
    "Holders",
  ]);
  assert.doesNotMatch(await page.locator("main").innerText(), /reports|sqlite:/);
  await call("DELETE", `v1/tokens/${ann.id}`);
  await page.getByRole("alert").getByText("revoked").waitFor();
});

test("the overview follows the load, in light and dark", async (t) => {
  const { page, call, signIn } = await open(t, SETTINGS);
  const orders = { name: "orders", url: "sqlite:orders.db?mode=rwc", max: 4, budget: "main" };
  await call("POST", "v1/resources", { ...orders, enabled: true });
  await call("POST", "v1/resources", { name: "inbox", url: "file:.", enabled: true });
  await call("POST", "v1/resources/reports/reset");
  await signIn(ADMIN, "Overview");

  let loading = true;
  const what =
    "with recursive n(a) as (select 1 union all select a + 1 from n limit $1) select sum(a) from n";
  const load = (async () => {
    while (loading) {
      const callers = Math.round(7 + 6 * Math.sin(Date.now() / 6000));
      const get = () => call("POST", "v1/resources/orders/get", { what, args: [20_000] });
      await Promise.all(Array.from({ length: callers }, get));
    }
  })();
  const scope = await call("POST", "v1/scopes", { resources: ["orders"], timeout: "10m" });
  await page
    .getByText(/admin, for \d/)
    .first()
    .waitFor();
  await page.getByRole("columnheader", { name: "In flight" }).first().waitFor();
  await page.getByText(/\d+ requests? in flight/).waitFor();
  await page.getByText(/Last closed: #\d+ pool_reset/).waitFor();
  await page.getByText(/p99 [\d.]+ m?s/).waitFor();
  assert.match(await page.getByRole("row", { name: /of 8/ }).innerText(), /orders \d/);

  // What has been folded stays so, and keeps the focus, while the tree changes.
  await page.locator("summary", { hasText: "inbox" }).click();
  // For the manual's picture, this lets the charts fill.
  await page.waitForTimeout(Number(process.env.TOLLGATE_CHART_MS ?? 0));
  const rate = page.getByRole("img", { name: "Requests a second" }).locator("path").first();
  const before = await rate.getAttribute("d");
  await rate.and(page.locator(`:not([d="${before}"])`)).waitFor({ state: "attached" });
  assert.equal(await page.locator("details:not([open]) > summary:focus").count(), 1);

  const background = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  const light = await background();
  await page.getByRole("heading", { name: "Overview" }).click();
  await shoot(page, "overview-light");
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await shoot(page, "overview-dark");
  await page.getByLabel("Theme").selectOption("light");
  assert.equal(await background(), light);
  await page.setViewportSize({ width: 390, height: 800 });
  assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth));
  await shoot(page, "overview-narrow");

  loading = false;
  await load;
  await call("POST", `v1/scopes/${scope.id}/rollback`);
  await page.getByLabel("Resource", { exact: true }).selectOption("inbox");
  await page.locator("summary", { hasText: "orders" }).waitFor({ state: "detached" });
});

test("the overview shows a fleet's shares, and why it has lost etcd", async (t) => {
  const etcd = await startEtcd(t);
  const fleet = `[fleet]\netcd = "${etcd.url}"\nname = "prod"`;
  const { page, signIn } = await open(t, fleet + SETTINGS.replace("8", "8\nshared = true"));
  await signIn(ADMIN, "Overview");
  await page.getByRole("row", { name: /main .*2 of a share of 2/ }).waitFor();
  etcd.put("tollgate/prod/main/<i>web-2/floor", { version: 1, floor: 3 });
  await page.getByRole("row", { name: /<i>web-2 .*3 3 dead or cut off/ }).waitFor();
  await page.getByRole("row", { name: /2 1 2 this server/ }).waitFor();
  await page.getByText("5 of 8 claimed").waitFor();
  etcd.stop();
  await page.getByText(/^etcd fails .*Connection refused/).waitFor();
  await shoot(page, "fleet");
});
