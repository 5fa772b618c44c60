// A source's recent polls.

import { h } from "./dom.js";
import { count, number, relative, table } from "./parts.js";
import { section } from "./sections.js";

/** @typedef {{page: number, request: string, is_retry: boolean, outcome: string, milliseconds: number}} Exchange */
/** @typedef {{action: string, why: string, count: number, keys: string[]}} Disposition */
/** @typedef {{started: string, milliseconds: number, parent_key?: string, pages: number, new: number, skipped: number, set_aside: number, updated?: number, deleted?: number, missed?: number?, retries: number, requests: Exchange[], requests_left_out: number, items: Disposition[], hooks: [string, {calls: number, microseconds: number, memory: number}][], is_cut_short: boolean, log: string, watermark: string?, error: string?}} Poll */

/** The polls that were last drawn, and whose they are. */
let shown = { name: "", polls: /** @type {Poll[]} */ ([]) };

/**
 * @param {Poll} poll
 * @param {string} now
 */
function poll(poll, now) {
  const counts = [
    `${number(poll.new - (poll.updated ?? 0) - (poll.deleted ?? 0))} new`,
    poll.updated && `${number(poll.updated)} updated`,
    poll.deleted && `${number(poll.deleted)} deleted`,
    typeof poll.missed === "number" && `a resync that found ${number(poll.missed)} missed`,
    poll.skipped && `${number(poll.skipped)} skipped`,
    poll.set_aside && `${number(poll.set_aside)} set aside`,
  ];
  const effort = [
    count(poll.pages, "page"),
    poll.retries && `${number(poll.retries)} retried`,
    `${number(poll.milliseconds)} ms`,
    poll.is_cut_short && "cut short",
  ];
  const hooks = poll.hooks;
  return h(
    "details",
    { "data-key": `${poll.started} ${poll.parent_key}` },
    h(
      "summary",
      {},
      relative(poll.started, now),
      poll.parent_key && h("code", {}, poll.parent_key),
      poll.error
        ? h("strong", { class: "bad" }, poll.error.split("\n")[0].slice(0, 120))
        : h("strong", {}, counts.filter(Boolean).join(", ")),
      h("span", { class: "quiet" }, effort.filter(Boolean).join(", ")),
    ),
    h(
      "div",
      {},
      poll.error && h("pre", { class: "bad" }, poll.error),
      poll.watermark && h("p", {}, "The watermark moved to ", h("code", {}, poll.watermark)),
      poll.items.length > 0 &&
        table(poll.items, [
          ["Items", (items) => number(items.count)],
          ["What", (items) => items.action],
          ["Why", (items) => items.why],
          [
            "Keys",
            (items) =>
              h(
                "code",
                {},
                items.keys.join(", "),
                items.keys.length > 0 && items.keys.length < items.count && ", …",
              ),
          ],
        ]),
      table(poll.requests, [
        ["Request", ({ request }) => h("code", {}, request)],
        ["Page", ({ page, is_retry }) => [page, is_retry && ", again"]],
        [
          "Answer",
          ({ outcome }) => h("span", { class: !/^[23]\d\d$/.test(outcome) && "bad" }, outcome),
        ],
        ["Time", ({ milliseconds }) => `${number(milliseconds)} ms`],
      ]),
      poll.requests_left_out > 0 &&
        h(
          "p",
          { class: "quiet" },
          `${count(poll.requests_left_out, "request")} in between not shown.`,
        ),
      hooks.length > 0 &&
        table(hooks, [
          ["Hook", ([hook]) => h("code", {}, hook)],
          ["Calls", ([, cost]) => number(cost.calls)],
          ["Time", ([, cost]) => `${(cost.microseconds / 1000).toFixed(1)} ms`],
          ["Memory", ([, cost]) => `${(cost.memory / 2 ** 20).toFixed(1)} MiB`],
        ]),
      poll.log && [h("h3", {}, "Module log"), h("pre", {}, poll.log)],
    ),
  );
}

/**
 * While one of the polls is open, the list stands still, so that it neither moves nor goes.
 * @param {string} name
 * @param {Poll[]} latest
 * @param {string} now
 */
export function recentPolls(name, latest, now) {
  const isBeingRead = shown.name === name && document.querySelector('[data-key="polls"] [open]');
  if (!isBeingRead) shown = { name, polls: latest };
  return section(
    "polls",
    h(
      "div",
      { class: "row" },
      h("h2", {}, "Recent polls"),
      isBeingRead && h("span", { class: "quiet" }, "Paused while one is open"),
    ),
    shown.polls.map((each) => poll(each, now)),
    !shown.polls.length && h("p", { class: "quiet" }, "None yet."),
  );
}
