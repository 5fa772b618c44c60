// Shows the view that the address names, keeps it fresh, and carries out its buttons.

import { h, update } from "./dom.js";
import { address, count, untilWhen } from "./parts.js";
import { goToStart, restorePlace, savePlace } from "./place.js";
import { dead } from "./dead.js";
import { overview } from "./overview.js";
import { source } from "./source.js";

/** @typedef {import("./parts.js").Hold} Hold */

const [main, trouble, notice] = ["main", "#trouble", "#notice"].map(
  (selector) => /** @type {HTMLElement} */ (document.querySelector(selector)),
);
const NO_ANSWER = "poller does not answer. What is shown may be out of date.";
const ANSWER_TIMEOUT = 5000;
/** A view is asked for again after this many times as long as it took, within these bounds. */
const REFRESH = { factor: 4, least: 2000, most: 10_000 };

let turn = 0;
let refreshTimer = 0;
let noticeTimer = 0;
let placeTimer = 0;
let searchTimer = 0;
/** Whether the address has changed, and its view has yet to be drawn. */
let isArriving = true;
/** The section that the last link leads to. */
let destination = "";

/** @param {string} url */
async function ask(url, method = "GET") {
  // An address that has the token in it cannot be the base of a request.
  const response = await fetch(new URL(url, location.origin + location.pathname), {
    method,
    signal: AbortSignal.timeout(60_000),
  }).catch(() => {
    throw new Error(NO_ANSWER);
  });
  const answer = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(answer.error ?? `poller answers ${response.status}.`);
  return answer;
}

function route() {
  const [path, query] = (location.hash.slice(1) || "/").split("?");
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

/** Says that the view cannot be trusted, and takes back its verdict. */
function showTrouble(/** @type {string} */ message) {
  trouble.textContent = message;
  trouble.hidden = false;
  main.querySelector("#verdict")?.replaceChildren("Not known");
}

async function show() {
  const ours = ++turn;
  const began = Date.now();
  const { path, query } = route();
  const name = path.match(/^\/sources\/([^/.][^/]*)$/)?.[1];
  clearTimeout(refreshTimer);
  const silence = setTimeout(() => ours === turn && showTrouble(NO_ANSWER), ANSWER_TIMEOUT);
  const view = name ? source(ask, query, name) : (path === "/dead" ? dead : overview)(ask, query);
  const outcome = await view.catch((/** @type {Error} */ error) => error);
  clearTimeout(silence);
  // A later view has been asked for meanwhile.
  if (ours !== turn) return;
  // Nothing that was typed or opened in the last view may stay.
  if (isArriving) main.replaceChildren();
  if (outcome instanceof Error) showTrouble(outcome.message);
  else draw(h("main", {}, outcome));
  document.title =
    path === "/" ? "poller" : `${main.querySelector("h1")?.textContent ?? ""} · poller`;
  const { factor, least, most } = REFRESH;
  const delay = Math.min(most, Math.max(least, factor * (Date.now() - began)));
  if (!document.hidden) refreshTimer = window.setTimeout(show, delay);
}

function draw(/** @type {Element} */ view) {
  trouble.hidden = true;
  update(main, view);
  if (!isArriving) return;
  if (history.state) restorePlace(main, history.state);
  else goToStart(main, destination);
  isArriving = false;
  destination = "";
}

function say(/** @type {string} */ text) {
  notice.textContent = text;
  clearTimeout(noticeTimer);
  noticeTimer = window.setTimeout(() => (notice.textContent = ""), 8000);
}

/** @param {{hold?: Hold?, running_page?: number?, queued?: number, stale?: number, orphans?: number}} answer */
function inWords({ hold, running_page, queued, stale, orphans }) {
  if (hold) return `The poll has to wait ${untilWhen(hold)}: ${hold.reason.split("\n")[0]}`;
  if (running_page) return "A poll is running, and another will follow it.";
  if (queued === undefined) return "A poll is requested.";
  const kept = [
    stale && `${stale} kept: a newer event with the same key has gone ahead.`,
    orphans && `${orphans} kept: their sink or source is gone.`,
  ];
  return [`${count(queued, "dead letter")} queued again.`, ...kept].filter(Boolean).join(" ");
}

function follow(/** @type {HTMLInputElement} */ { name, value }) {
  const { path, query } = route();
  const changed = address(`#${path}`, { ...query, id: 0, offset: 0, [name]: value });
  history.replaceState(history.state, "", changed);
  show();
}

/** Until a view is drawn, what is on the screen belongs to another entry of the history. */
function keepPlace() {
  clearTimeout(placeTimer);
  if (!isArriving) savePlace();
}

document.addEventListener("click", async ({ target, detail }) => {
  if (!(target instanceof HTMLElement)) return;
  keepPlace();
  destination = target.closest("a")?.dataset.to ?? "";
  const { post, done } = target.dataset;
  // By the second click of two, another button may have moved under the pointer.
  if (!post || target.ariaDisabled === "true" || detail > 1) return;
  say(
    await ask(post, "POST").then(
      (answer) => done || inWords(answer),
      (error) => error.message,
    ),
  );
  show();
});
main.addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLFormElement} */ (event.target).querySelector("input");
  if (input) follow(input);
});
main.addEventListener("input", ({ target }) => {
  if (!(target instanceof HTMLInputElement && target.type === "search")) return;
  // A search may read every dead letter, so it waits for a break in the typing.
  clearTimeout(searchTimer);
  searchTimer = window.setTimeout(() => follow(target), 200);
});
// Browsers limit how often the history may be written, so a burst of these is saved once.
for (const kind of ["scroll", "focusin", "toggle"]) {
  const keepPlaceSoon = () => {
    clearTimeout(placeTimer);
    placeTimer = window.setTimeout(keepPlace, 200);
  };
  document.addEventListener(kind, keepPlaceSoon, { capture: true });
}
window.addEventListener("beforeunload", keepPlace);
window.addEventListener("popstate", () => {
  isArriving = true;
  clearTimeout(searchTimer);
  say("");
  show();
});
document.addEventListener("visibilitychange", () => document.hidden || show());
show();
