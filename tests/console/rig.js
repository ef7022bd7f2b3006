// A server and a browser for one test.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, rm, writeFile } from "node:fs/promises";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

import { chromium } from "playwright-core";

export const ADMIN = "the-admin-token";

const TARGET =
  process.env.CARGO_TARGET_DIR ?? fileURLToPath(new URL("../../target", import.meta.url));

/** @typedef {import("playwright-core").Page} Page */

/** @param {Page} page @param {string} name */
export const press = (page, name) => page.getByRole("button", { name, exact: true }).click();

/** @param {Page} page @param {string} label */
export const field = (page, label) => page.getByRole("dialog").getByLabel(label, { exact: true });

/** @param {Page} page @param {string} text */
export const told = (page, text) => page.getByRole("status").getByText(text).waitFor();

/** @param {Page} page @param {string} name */
export const shoot = (page, name) =>
  page.screenshot({ path: join(TARGET, "screenshots", `${name}.png`), fullPage: true });

/** @param {import("node:test").TestContext} t @param {string} settings */
async function serve(t, settings) {
  const folder = await mkdtemp(join(tmpdir(), "tollgate-"));
  await writeFile(join(folder, "tollgate.toml"), settings);
  let stop = async () => {};
  t.after(async () => {
    await stop();
    await rm(folder, { recursive: true });
  });
  /** Kills the server that runs, if one does. @param {string} address */
  async function start(address) {
    await stop();
    const server = spawn(join(TARGET, "debug/tollgate"), ["serve", "--listen", address], {
      cwd: folder,
      env: { HOME: folder, TOLLGATE_ADMIN_TOKEN: ADMIN },
    });
    const ended = once(server, "exit");
    stop = async () => void (server.kill("SIGKILL"), await ended);
    let log = "";
    for await (const line of createInterface(server.stderr)) {
      log += `${line}\n`;
      if (!line.startsWith("listening on ")) continue;
      server.stderr.resume();
      return line.slice("listening on ".length);
    }
    throw new Error(`the server did not start:\n${log}`);
  }
  const origin = await start("127.0.0.1:0");
  return { origin, restart: () => start(new URL(origin).host) };
}

async function freeUrl() {
  const listener = createServer().listen(0, "127.0.0.1");
  await once(listener, "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (listener.address());
  await once(listener.close(), "close");
  return `http://127.0.0.1:${port}`;
}

/** One member of etcd, which may not be ready yet. @param {import("node:test").TestContext} t */
export async function startEtcd(t) {
  const folder = await mkdtemp(join(tmpdir(), "tollgate-"));
  const [url, peer] = await Promise.all([freeUrl(), freeUrl()]);
  const flags = [
    `--listen-client-urls=${url}`,
    `--advertise-client-urls=${url}`,
    `--listen-peer-urls=${peer}`,
  ];
  const etcd = spawn("etcd", flags, { cwd: folder, stdio: "ignore" });
  const ended = once(etcd, "exit");
  const stop = () => etcd.kill("SIGKILL");
  t.after(async () => {
    stop();
    await ended;
    await rm(folder, { recursive: true });
  });
  /** @param {string} key @param {object} value */
  const put = (key, value) =>
    execFileSync("etcdctl", [`--endpoints=${url}`, "put", key, JSON.stringify(value)]);
  return { url, put, stop };
}

/**
 * The page asks for a token. The test fails if it fetches from elsewhere, throws or breaks its
 * security policy.
 * @param {import("node:test").TestContext} t
 * @param {string} settings
 */
export async function open(t, settings) {
  const { origin, restart } = await serve(t, settings);
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
  // No name resolves, so the browser's own services reach nothing either.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  const browser = await chromium.launch({ executablePath, args });
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => request.url().includes(origin) || faults.push(request.url()));
  page.on(
    "console",
    (message) => /Policy|Trusted/.test(message.text()) && faults.push(message.text()),
  );
  t.after(async () => {
    await browser.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(origin);
  await page.locator("#token:focus").waitFor();

  /** @param {string} method @param {string} path @param {object | string} [body] @returns {Promise<any>} */
  async function call(method, path, body) {
    const headers = { Authorization: `Bearer ${ADMIN}` };
    const response = await fetch(`${origin}/${path}`, {
      method,
      headers,
      body: typeof body === "string" ? body : JSON.stringify(body),
    });
    const text = await response.text();
    assert.ok(response.ok, text);
    return text && JSON.parse(text);
  }

  /** @param {string} token @param {string} link */
  async function signIn(token, link) {
    await page.getByLabel("Token").fill(token);
    await page.getByRole("button", { name: "Sign in" }).click();
    await page.getByRole("link", { name: link }).click();
    await page.getByRole("heading", { name: link, exact: true }).waitFor();
  }
  return { page, call, signIn, restart };
}
