// One source, or all copies of a definition.

import { h } from "./dom.js";
import { lookup } from "./lookup.js";
import { address, button, chart, count, facts, number, relative, status, table } from "./parts.js";
import { recentPolls } from "./polls.js";
import { banner, lag, letters, nextPoll, notes, section, sinks, watermark } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {import("./sections.js").Source} Source */
/** @typedef {import("./sections.js").Sink} Sink */
/** @typedef {import("./parts.js").Activity} Activity */
/** @typedef {import("./polls.js").Poll} Poll */
/** @typedef {{count: number, first: {key: string?, data: string}[]}} Held */

/** Which buttons a source has depends on its config alone, so none of them ever moves. */
function buttons(/** @type {Source} */ source, /** @type {string} */ base) {
  const isPolled = source.copies !== null || !["done", "failed", "waiting"].includes(source.status);
  return [
    !source.for_each && button("Poll now", `${base}/poll`, { isUsable: isPolled }),
    button("Pause", `${base}/pause`, { done: "Paused.", isUsable: isPolled && !source.paused }),
    button("Resume", `${base}/resume`, {
      done: "Resumed.",
      isUsable: source.paused || Boolean(source.copies?.paused),
    }),
    source.awaits_signal &&
      !source.copies &&
      button("Complete", `${base}/complete`, {
        done: "Its events are released.",
        isUsable: source.status === "waiting",
      }),
  ];
}

const heldEvents = (/** @type {Held} */ held) =>
  section(
    "held",
    h("h2", {}, `Complete will release ${count(held.count, "event")}`),
    held.count > 0 &&
      table(held.first, [
        ["Data", ({ data }) => h("pre", {}, data)],
        ["Key", ({ key }) => (key === null ? "–" : h("code", {}, key))],
      ]),
    held.count > held.first.length &&
      h("p", { class: "quiet" }, `${number(held.count - held.first.length)} more are not shown.`),
  );

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 * @param {string} name As it is in the address.
 */
export async function source(ask, query, name) {
  const base = `api/sources/${name}`;
  /** @type {{now: string, source: Source, sinks: Sink[], activity: Activity, polls: Poll[], held: Held?, frozen: string[]}} */
  const view = await ask(base);
  const { now, source } = view;
  const { key } = query;
  const traces = key && !source.copies ? await ask(address(`${base}/key`, { key })) : null;
  return [
    ...view.frozen.map(banner),
    section(
      "summary",
      h("div", { class: "row" }, h("h1", {}, source.name), buttons(source, base)),
      facts([
        ["Status", status(source.status)],
        ["Watermark", watermark(source)],
        ["Lag", lag(source)],
        ["Last success", relative(source.last_success, now)],
        source.last_resync !== null && [
          "Last resync",
          [
            relative(source.last_resync.ended, now),
            `, found ${count(source.last_resync.missed, "missed item")}`,
          ],
        ],
        ["Next poll", nextPoll(source, now)],
        ["Undelivered", number(source.undelivered)],
        ["Dead letters", letters(source.dead_letters, { source: source.name })],
        source.node !== null && ["Node", source.node],
      ]),
      source.error && h("pre", { class: "bad" }, source.error),
      notes(source),
      !source.copies && chart(view.activity),
    ),
    view.held && heldEvents(view.held),
    !source.copies && lookup(key, traces, view),
    !source.copies && recentPolls(name, view.polls, now),
    sinks(view.sinks, `#/sources/${name}`, query),
  ];
}
