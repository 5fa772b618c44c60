// What the views show alike of sources and sinks.

import { h } from "./dom.js";
import {
  address,
  chainOf,
  duration,
  number,
  pager,
  reader,
  relative,
  sourceLink,
  status,
  table,
  untilWhen,
  withinList,
} from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./parts.js").Hold} Hold */
/** @typedef {(url: string) => Promise<any>} Ask */
/** @typedef {{kind: string, at: string?, from: string?, to: string?, done: number, seconds_left: number?}} Progress */
/** @typedef {{name: string, status: string, paused: boolean, readers: string[], copies: Record<string, number>?, progress: Progress[], for_each: string?, watermark: string?, lag_seconds: number?, last_poll: string?, last_success: string?, resync: string?, last_resync: {ended: string, missed: number}?, deletions_held: number, awaits_signal: boolean, next_poll: string?, running_page: number?, error: string?, hold: Hold?, failing_sinks: string[], undelivered: number, waiting_runs: number, dead_letters: number, node: string?}} Source */
/** @typedef {{name: string, kind: string, backlog: number, dead_letters: number, delivered: number, error: string?, hold: Hold?, collects_objects: boolean, node: string?}} Sink */

const SINKS_AT_A_TIME = 5;

export const section = (/** @type {string} */ key, /** @type {Child[]} */ ...children) =>
  h("section", { "data-key": key, tabindex: -1 }, ...children);
export const banner = (/** @type {string} */ text) => h("p", { class: "banner" }, text);
export const note = (/** @type {Child[]} */ ...children) =>
  h("span", { class: "note" }, ...children);
export const lag = (/** @type {Source} */ { lag_seconds }) =>
  lag_seconds === null ? "–" : duration(lag_seconds).replace(" ", "\u00a0");
export const watermark = (/** @type {Source} */ source) =>
  source.watermark ? h("code", {}, source.watermark.replace(/^"([^"\\]*)"$/, "$1")) : "–";
export const letters = (/** @type {number} */ dead, query = {}) =>
  dead ? h("a", { class: "bad", href: address("#/dead", query) }, number(dead)) : 0;

/** Says until when a source or sink waits, and why if its error does not. */
const holdNote = (/** @type {Source | Sink} */ { hold, error }) =>
  hold?.until &&
  note(`It waits ${untilWhen(hold)}`, hold.reason === error ? "." : `: ${hold.reason}.`);

/** How many copies have each status, each with a link to those. */
const copyCounts = (/** @type {string} */ name, /** @type {Record<string, number>} */ copies) =>
  Object.entries(copies).flatMap(([status, many], index) => [
    index > 0 && ", ",
    h(
      "a",
      { href: address("#/", { q: `${name}@`, status }), "data-to": "sources" },
      `${number(many)} ${status}`,
    ),
  ]);

/** What a source is busy with or waits for, besides its regular polls. */
export const notes = (/** @type {Source} */ source) => [
  holdNote(source),
  ...source.failing_sinks.map((sink) => note("Waits for the sink ", reader(sink))),
  source.copies && note("Copies: ", copyCounts(source.name, source.copies)),
  source.waiting_runs > 0 && note(`Runs to come: ${number(source.waiting_runs)}`),
  source.deletions_held > 0 && note(`Deletions held back: ${number(source.deletions_held)}`),
  source.resync && note(`A resync ${source.resync === "begun" ? "has begun" : "is requested"}.`),
  ...source.progress.map(({ kind, from, to, done, seconds_left }) =>
    note(
      h("progress", { value: done, "aria-label": kind }),
      ` ${kind}${from && to ? ` of ${from} to ${to}:` : ""} ${Math.floor(done * 100)}% done`,
      seconds_left !== null && `, about ${duration(seconds_left)} left`,
    ),
  ),
];

/**
 * @param {Source} source
 * @param {string} now
 */
export function nextPoll({ running_page, next_poll, for_each, hold }, now) {
  const isToCome = (/** @type {string} */ time) => Date.parse(time) > Date.parse(now);
  if (for_each) return ["for each of ", sourceLink(for_each)];
  if (hold?.kind === "full_outbox") return "when there is room";
  if (running_page && hold?.until && isToCome(hold.until)) return relative(hold.until, now);
  if (running_page) return `now, at page ${number(running_page)}`;
  return next_poll && !isToCome(next_poll) ? "due" : relative(next_poll, now);
}

/**
 * One page of the sinks, with those that are failing first.
 * @param {Sink[]} all
 * @param {string} path That of the view.
 * @param {Record<string, string>} query
 */
export function sinks(all, path, query) {
  const list = { total: all.length, size: SINKS_AT_A_TIME, to: "sinks" };
  const offset = withinList(Number(query.sink_offset) || 0, list.total, list.size);
  const sorted = [...all].sort((a, b) => Number(!a.error) - Number(!b.error));
  const kind = (/** @type {Sink} */ sink) =>
    sink.kind === "removed"
      ? h("span", { class: "removed" }, "no longer in the config")
      : sink.kind;
  const ofSink = (/** @type {Sink} */ { name }) =>
    chainOf(name) ? { source: chainOf(name) } : { sink: name };
  return section(
    "sinks",
    h("h2", {}, "Sinks"),
    table(
      sorted.slice(offset, offset + list.size),
      [
        [
          "Sink",
          (sink) => [
            reader(sink.name, "sources"),
            sink.error && h("span", { class: "note bad" }, sink.error),
            holdNote(sink),
            sink.collects_objects &&
              sink.backlog > 0 &&
              note("Events wait for their object to close."),
          ],
        ],
        ["Status", (sink) => status(sink.error ? "failing" : "ok")],
        ["Kind", kind],
        ["Backlog", (sink) => number(sink.backlog)],
        ["Dead letters", (sink) => letters(sink.dead_letters, ofSink(sink))],
        [
          all.some((sink) => sink.node) ? "Delivered by this node" : "Delivered since the start",
          (sink) => number(sink.delivered),
        ],
        all.some((sink) => sink.node) && ["Node", (sink) => sink.node ?? "–"],
      ],
      (sink) => sink.name,
    ),
    list.total > list.size &&
      pager({ ...list, offset }, (sink_offset) => address(path, { ...query, sink_offset })),
  );
}
