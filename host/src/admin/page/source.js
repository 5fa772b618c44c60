// One source: why did this item not arrive?

import { h } from "./dom.js";
import {
  address,
  button,
  chart,
  count,
  duration,
  facts,
  number,
  reader,
  relative,
  status,
  table,
} from "./parts.js";
import { section, lag, watermark, letters, nextPoll, progress, sinks } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {import("./sections.js").Source} Source */
/** @typedef {import("./sections.js").Sink} Sink */
/** @typedef {import("./parts.js").Activity} Activity */
/** @typedef {{page: number, request: string, is_retry: boolean, outcome: string, milliseconds: number}} Exchange */
/** @typedef {{action: string, why: string, count: number, keys: string[]}} Fate */
/** @typedef {{started: string, milliseconds: number, parent_key?: string, pages: number, new: number, skipped: number, set_aside: number, deleted?: number, missed?: number?, retries: number, requests: Exchange[], requests_left_out: number, items: Fate[], hooks: [string, {calls: number, microseconds: number, memory: number}][], is_cut_short: boolean, log: string, watermark: string?, error: string?}} Poll */
/** @typedef {{id: string, time: string, place: string, reader: string?, failures: number, reason: string?}} StoredEvent */
/** @typedef {{keeps_keys: boolean, is_spooled: boolean, remembered: {is_in_unfinished_poll: boolean, is_deleted: boolean, is_lacking: boolean, seconds_ago: number?}?, events: StoredEvent[]}} Traces */

/**
 * @param {Poll} poll
 * @param {string} now
 */
function poll(poll, now) {
  const counts = [
    `${number(poll.new - (poll.deleted ?? 0))} new`,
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
          ["Items", (fate) => number(fate.count)],
          ["What", (fate) => fate.action],
          ["Why", (fate) => fate.why],
          [
            "Keys",
            (fate) =>
              h(
                "code",
                {},
                fate.keys.join(", "),
                fate.keys.length > 0 && fate.keys.length < fate.count && ", …",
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

/** What has become of a key, in a sentence. */
function verdict(/** @type {Traces} */ { keeps_keys, remembered, events, is_spooled }) {
  if (events.some((event) => event.place === "dead")) return "It is in a dead letter.";
  if (is_spooled) return "It has been read, and is held until its poll's last page is in.";
  if (events.some((event) => event.place !== "set_aside"))
    return "It has been read, and awaits delivery.";
  if (events.length && !remembered)
    return "No item has had this key, but one that a hook failed on has the value.";
  if (!keeps_keys)
    return "No event of it is waiting. This source remembers no keys, so nothing more is known.";
  if (!remembered)
    return "No poll has returned it, within `remember`. Look at the requests below: the watermark may be past it.";
  if (remembered.is_deleted) return "It has been deleted, and no event of it is waiting.";
  if (remembered.is_lacking)
    return "The last whole listing lacked it, or a hook failed on it. It is not deleted yet.";
  const when =
    remembered.is_in_unfinished_poll || !remembered.seconds_ago
      ? "The latest poll returned it"
      : `A poll last returned it ${duration(remembered.seconds_ago)} before the latest`;
  return `${when}, and no event of it is waiting: it has been delivered, unless it was dropped as a dead letter. Since then it is skipped, as \`dedupe\` says.`;
}

/** A look-up reads all of a source's keys, so it is not repeated as the page updates. */
let lookup = { url: "", traces: /** @type {Traces?} */ (null) };

export function forgetLookup() {
  lookup = { url: "", traces: null };
}

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 * @param {string} name As it is in the address.
 */
export async function source(ask, { key }, name) {
  const base = `api/sources/${name}`;
  /** @type {{now: string, source: Source, sinks: Sink[], activity: Activity, polls: Poll[]}} */
  const { now, source, activity, polls, ...rest } = await ask(base);
  const url = key ? address(`${base}/key`, { key }) : "";
  if (url !== lookup.url) lookup = { url, traces: url ? await ask(url) : null };
  const { traces } = lookup;
  const isOver = ["done", "failed", "waiting"].includes(source.status);
  return [
    section(
      "summary",
      h(
        "div",
        { class: "row" },
        h("h1", {}, source.name),
        source.status === "waiting" &&
          button("Complete", `${base}/complete`, "Its events are released."),
        !isOver && !source.for_each && button("Poll now", `${base}/poll`, "A poll is on its way."),
        !isOver &&
          (source.paused
            ? button("Resume", `${base}/resume`, "Resumed.")
            : button("Pause", `${base}/pause`, "Paused.")),
      ),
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
        ["Dead letters", letters(source.dead_letters, source.name)],
        source.node !== null && ["Node", source.node],
      ]),
      progress(source),
      source.error && h("pre", { class: "bad" }, source.error),
      chart(activity),
    ),
    section(
      "key",
      h(
        "form",
        { class: "row" },
        h("h2", {}, "Where is an item?"),
        h("input", {
          name: "key",
          value: key,
          placeholder: "Its key",
          "aria-label": "An item's key",
        }),
        h("button", {}, "Look up"),
      ),
      traces && h("p", { role: "status" }, h("code", {}, key), ": ", verdict(traces)),
      traces &&
        traces.events.length > 0 &&
        table(traces.events, [
          ["Event", (event) => h("code", {}, event.id)],
          ["Read", (event) => relative(event.time, now)],
          [
            "Is",
            ({ place }) =>
              place === "held" ? "held until its poll or wait ends" : place.replace("_", " "),
          ],
          ["For", (event) => (event.reader ? reader(event.reader) : "–")],
          [
            "Why",
            ({ reason, failures }) =>
              reason ?? (failures ? `tried ${count(failures, "time")}` : "–"),
          ],
        ]),
    ),
    section(
      "polls",
      h("h2", {}, "Recent polls"),
      polls.length ? polls.map((each) => poll(each, now)) : h("p", { class: "quiet" }, "None yet."),
    ),
    sinks(rest.sinks),
  ];
}
