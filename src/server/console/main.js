// Signing in, moving between the pages, and keeping the present one fresh.

import { audit, tokens } from "./access.js";
import { Problem, call, causeOf, token } from "./api.js";
import { ask } from "./dialog.js";
import { find, h, update } from "./dom.js";
import { flows } from "./flows.js";
import { holders } from "./holders.js";
import { overview } from "./overview.js";
import { resources } from "./resources.js";

const PAGES = Object.entries({ overview, resources, holders, flows, tokens, audit });
const REFRESH_MS = 1000;
const NEWS_MS = 6000;

const [main, trouble, news] = ["main", "#trouble", "#news"].map(find);

/** @type {import("./api.js").Me | undefined} */
let me;
let [latest, refreshTimer, newsTimer] = [0, 0, 0];

const allowed = () => PAGES.filter(([, page]) => !page.forAdmins || me?.role === "admin");
const current = () => allowed().find(([name]) => `#${name}` === location.hash) ?? PAGES[0];

/** @param {string} cause */
function signOut(cause) {
  token.forget();
  // A reload leaves nothing of this user's in the page.
  sessionStorage.setItem("farewell", cause);
  location.reload();
}

async function refresh() {
  const turn = ++latest;
  clearTimeout(refreshTimer);
  if (!token.get()) return;
  try {
    const user = me ?? /** @type {import("./api.js").Me} */ (await call("GET", "v1/me"));
    me = user;
    const [name, page] = current();
    const nodes = await page.render(user);
    if (turn !== latest) return;
    const link = (/** @type {typeof PAGES[0]} */ [to, { title }]) =>
      h("a", { href: `#${to}`, "aria-current": to === name && "page" }, title);
    update(find("nav"), allowed().map(link));
    if (main.dataset.page !== name) main.replaceChildren();
    main.dataset.page = name;
    update(main, nodes);
    find("#user").textContent = `${user.user} (${user.role})`;
    [find("#sign-in").hidden, find("#sign-out").hidden] = [true, false];
    [document.title, trouble.textContent] = [`${page.title} · Tollgate`, ""];
  } catch (error) {
    if (error instanceof Problem && error.status === 401)
      return signOut(`Refused: ${error.message}.`);
    trouble.textContent = `${causeOf(error)} What is shown may be out of date.`;
  }
  if (turn === latest) refreshTimer = setTimeout(refresh, REFRESH_MS);
}

/** @param {HTMLElement} control @param {string} subject */
async function act(control, subject) {
  if (!me || control.hasAttribute("aria-disabled")) return;
  control.setAttribute("aria-disabled", "true");
  try {
    const said = await current()[1].actions[control.dataset.action ?? ""](subject, me);
    if (said) {
      news.textContent = said;
      clearTimeout(newsTimer);
      newsTimer = setTimeout(() => (news.textContent = ""), NEWS_MS);
    }
  } catch (error) {
    const title = `${control.ariaLabel ?? control.textContent} failed`;
    await ask({ title, content: [h("p", { class: "cause bad" }, causeOf(error))] });
  }
  await refresh();
  control.removeAttribute("aria-disabled");
  // Its row may have gone.
  if (document.activeElement === document.body) main.focus();
}

// By the second click of a double click, the button may have become its opposite, or a dialog's.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof HTMLButtonElement)) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
main.addEventListener("click", ({ target }) => {
  if (target instanceof HTMLButtonElement) act(target, target.dataset.subject ?? "");
});
main.addEventListener("input", ({ target }) => {
  if (!me || !(target instanceof HTMLInputElement || target instanceof HTMLSelectElement)) return;
  current()[1].actions[target.dataset.action ?? ""](target.value, me);
  refresh();
});
addEventListener("hashchange", refresh);
find("#sign-out").onclick = () => signOut("");
find("#sign-in").onsubmit = (event) => {
  event.preventDefault();
  const field = /** @type {HTMLInputElement} */ (find("#token"));
  // A header could not hold anything else.
  token.set(field.value.replace(/[^!-~]/g, "") || "none");
  field.value = "";
  refresh();
};

const theme = /** @type {HTMLSelectElement} */ (find("#theme"));
theme.value = document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "system";
theme.onchange = () =>
  localStorage.setItem("theme", (document.documentElement.dataset.theme = theme.value));

if (token.get()) {
  refresh();
} else {
  trouble.textContent = sessionStorage.getItem("farewell");
  sessionStorage.removeItem("farewell");
  find("#sign-in").hidden = false;
  find("#token").focus();
}
