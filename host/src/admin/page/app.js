// Shows the view that the address names, keeps it fresh, and carries out its buttons.

import { h, update } from "./dom.js";
import { address, count } from "./parts.js";
import { dead } from "./dead.js";
import { overview } from "./overview.js";
import { forgetLookup, source } from "./source.js";

const [main, trouble, notice] = ["main", "#trouble", "#notice"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
const REFRESH = 2000;
let [turn, timer, noticeTimer, shownPath] = [0, 0, 0, ""];

/** @param {string} url */
async function ask(url, method = "GET") {
  // An address that has the token in it cannot be the base of a request.
  const response = await fetch(new URL(url, location.origin + location.pathname), {
    method,
    signal: AbortSignal.timeout(60_000),
  }).catch(() => {
    throw new Error("poller does not answer. What is shown may be out of date.");
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `poller answers ${response.status}.`);
  return answer;
}

function place() {
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

async function show() {
  const [ours, { path, query }] = [++turn, place()];
  const name = path.match(/^\/sources\/([^/.][^/]*)$/)?.[1];
  clearTimeout(timer);
  const view = name ? source(ask, query, name) : (path === "/dead" ? dead : overview)(ask, query);
  const outcome = await view.catch((/** @type {Error} */ error) => error);
  // A later view has been asked for meanwhile.
  if (ours !== turn) return;
  const isNew = path !== shownPath;
  if (isNew) main.replaceChildren();
  trouble.hidden = !(outcome instanceof Error);
  if (outcome instanceof Error) trouble.textContent = outcome.message;
  else update(main, h("main", {}, outcome));
  if (isNew && shownPath) main.focus();
  shownPath = path;
  document.title =
    path === "/" ? "poller" : `${main.querySelector("h1")?.textContent ?? ""} · poller`;
  if (!document.hidden) timer = window.setTimeout(show, REFRESH);
}

function say(/** @type {string} */ text) {
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => (notice.textContent = ""), 6000);
}

/** @param {{queued: number, stale: number, orphans: number}} retried */
function inWords({ queued, stale, orphans }) {
  const kept = [
    stale && `${stale} kept: a newer event with the same key has gone ahead.`,
    orphans && `${orphans} kept: their sink or source is gone.`,
  ];
  return [`${count(queued, "dead letter")} queued again.`, ...kept].filter(Boolean).join(" ");
}

function follow(/** @type {HTMLInputElement} */ { name, value }) {
  const { path, query } = place();
  history.replaceState(
    null,
    "",
    address(`#${path}`, { ...query, offset: 0, [name]: value.trim() }),
  );
  forgetLookup();
  show();
}

main.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLElement && target.dataset.post)) return;
  const { post, done } = target.dataset;
  say(
    await ask(post, "POST").then(
      (answer) => done || inWords(answer),
      (error) => error.message,
    ),
  );
  forgetLookup();
  show();
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLFormElement} */ (event.target).querySelector("input");
  if (input) follow(input);
});
main.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLInputElement && target.type === "search") follow(target);
});
window.addEventListener("hashchange", show);
document.addEventListener("visibilitychange", () => document.hidden || show());
show();
