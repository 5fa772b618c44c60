// What the views show alike of sources and sinks.

import { h } from "./dom.js";
import {
  address,
  copiesLink,
  duration,
  number,
  reader,
  relative,
  sourceLink,
  table,
} from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {(url: string) => Promise<any>} Ask */
/** @typedef {{kind: string, at: string?, from: string?, to: string?, done: number, seconds_left: number?}} Progress */
/** @typedef {{name: string, status: string, paused: boolean, copies: Record<string, number>?, progress: Progress[], for_each: string?, watermark: string?, lag_seconds: number?, last_poll: string?, last_success: string?, last_resync: {ended: string, missed: number}?, next_poll: string?, running_page: number?, error: string?, undelivered: number, dead_letters: number, node: string?}} Source */
/** @typedef {{name: string, kind: string, is_group: boolean, backlog: number, dead_letters: number, delivered: number, error: string?, node: string?}} Sink */

export const section = (/** @type {string} */ key, /** @type {Child[]} */ ...children) =>
  h("section", { "data-key": key }, ...children);
export const lag = (/** @type {Source} */ { lag_seconds }) =>
  lag_seconds === null ? "–" : duration(lag_seconds).replace(" ", "\u00a0");
export const watermark = (/** @type {Source} */ source) =>
  source.watermark ? h("code", {}, source.watermark.replace(/^"([^"\\]*)"$/, "$1")) : "–";
export const letters = (/** @type {number} */ dead, /** @type {string} */ source = "") =>
  dead ? h("a", { class: "bad", href: address("#/dead", { source }) }, number(dead)) : 0;

/** How far a source's history, resync and backfills have come. */
export const progress = (/** @type {Source} */ source) =>
  source.progress.map(({ kind, from, to, done, seconds_left }) =>
    h(
      "span",
      { class: "note" },
      h("progress", { value: done, "aria-label": kind }),
      ` ${kind}${from && to ? ` of ${from} to ${to}:` : ""} ${Math.floor(done * 100)}% done`,
      seconds_left !== null && `, about ${duration(seconds_left)} left`,
    ),
  );

/**
 * @param {Source} source
 * @param {string} now
 */
export function nextPoll({ running_page, next_poll, for_each, copies }, now) {
  if (running_page) return `now, at page ${number(running_page)}`;
  if (for_each && copies) return `for each of ${for_each}`;
  if (for_each) return ["for each of ", sourceLink(for_each)];
  return next_poll && Date.parse(next_poll) <= Date.parse(now) ? "due" : relative(next_poll, now);
}

export function sinks(/** @type {Sink[]} */ all) {
  const kind = (/** @type {Sink} */ sink) =>
    sink.kind === "removed"
      ? h("span", { class: "removed" }, "no longer in the config")
      : sink.kind;
  return section(
    "sinks",
    h("h2", {}, "Sinks"),
    table(
      all,
      [
        [
          "Sink",
          (sink) => [
            sink.is_group ? copiesLink(sink.name.slice("source:".length)) : reader(sink.name),
            sink.error && h("span", { class: "note bad" }, sink.error),
          ],
        ],
        ["Kind", kind],
        ["Backlog", (sink) => number(sink.backlog)],
        ["Dead letters", (sink) => letters(sink.dead_letters)],
        ["Delivered since the start", (sink) => number(sink.delivered)],
        all.some((sink) => sink.node) && ["Node", (sink) => sink.node ?? "–"],
      ],
      (sink) => sink.name,
    ),
  );
}
