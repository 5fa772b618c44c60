// The three views. Each asks the API and returns what to show.

import { h } from "./dom.js";
import {
  address,
  bars,
  button,
  chart,
  count,
  duration,
  facts,
  firstLine,
  number,
  reader,
  relative,
  sourceLink,
  status,
  table,
} from "./parts.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {import("./parts.js").Activity} Activity */
/** @typedef {(url: string) => Promise<any>} Ask */
/** @typedef {{name: string, status: string, paused: boolean, for_each: string?, watermark: string?, lag_seconds: number?, last_poll: string?, last_success: string?, next_poll: string?, running_page: number?, error: string?, undelivered: number, dead_letters: number, node: string?}} Source */
/** @typedef {{name: string, kind: string, backlog: number, dead_letters: number, delivered: number, error: string?, node: string?}} Sink */
/** @typedef {{page: number, request: string, is_retry: boolean, outcome: string, milliseconds: number}} Exchange */
/** @typedef {{action: string, why: string, count: number, keys: string[]}} Fate */
/** @typedef {{started: string, milliseconds: number, parent_key?: string, pages: number, new: number, skipped: number, set_aside: number, retries: number, requests: Exchange[], requests_left_out: number, items: Fate[], hooks: [string, {calls: number, microseconds: number, memory: number}][], is_cut_short: boolean, log: string, watermark: string?, error: string?}} Poll */
/** @typedef {{id: number, time: string, source: string, target: string?, reason: string, is_stale: boolean, reply: string?, event: string}} Letter */
/** @typedef {{id: string, time: string, place: string, reader: string?, failures: number, reason: string?}} StoredEvent */
/** @typedef {{keeps_keys: boolean, is_spooled: boolean, remembered: {is_in_unfinished_poll: boolean, seconds_ago: number?}?, events: StoredEvent[]}} Traces */

const SOURCES_AT_A_TIME = 50;

const section = (/** @type {string} */ key, /** @type {Child[]} */ ...children) =>
  h("section", { "data-key": key }, ...children);
const lag = (/** @type {Source} */ { lag_seconds }) =>
  lag_seconds === null ? "–" : duration(lag_seconds).replace(" ", "\u00a0");
const watermark = (/** @type {Source} */ source) =>
  source.watermark ? h("code", {}, source.watermark.replace(/^"([^"\\]*)"$/, "$1")) : "–";
const letters = (/** @type {number} */ dead, /** @type {string} */ source = "") =>
  dead ? h("a", { class: "bad", href: address("#/dead", { source }) }, number(dead)) : 0;

/**
 * @param {Source} source
 * @param {string} now
 */
function nextPoll({ running_page, next_poll, for_each }, now) {
  if (running_page) return `now, at page ${number(running_page)}`;
  if (for_each) return ["for each of ", sourceLink(for_each)];
  return next_poll && Date.parse(next_poll) <= Date.parse(now) ? "due" : relative(next_poll, now);
}

function sinks(/** @type {Sink[]} */ all) {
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
          (sink) => [reader(sink.name), sink.error && h("span", { class: "note bad" }, sink.error)],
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

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 */
export async function overview(ask, { q, status: only, offset: from }) {
  const offset = Number(from) || 0;
  /** @type {{now: string, statuses: Record<string, number>, matches: number, sources: Source[], removed_sources: Source[], activity: Record<string, Activity>, sinks: Sink[], dead_letters: number, nodes: {name: string, holds: number}[], reload_error: string?}} */
  const all = await ask(address("api/overview", { q, status: only, offset }));
  const { now, statuses, matches, sources } = all;
  const total = Object.values(statuses).reduce((a, b) => a + b, 0);
  const behind = ["failed", "failing", "blocked"].reduce(
    (sum, name) => sum + (statuses[name] ?? 0),
    0,
  );
  const stuck = all.sinks.filter(
    (sink) => sink.backlog && (sink.error || sink.kind === "removed"),
  ).length;
  const troubles = [behind && count(behind, "source"), stuck && count(stuck, "sink")].filter(
    Boolean,
  );

  /** @type {(name: string, label: string) => Element} */
  const chip = (name, label) =>
    h(
      "a",
      {
        class: `chip ${name}`,
        "data-key": name,
        href: address("#/", { q, status: name }),
        "aria-current": String(name === (only ?? "")),
      },
      label,
    );
  /** @type {(label: string, offset: number) => Element} */
  const turn = (label, offset) =>
    h("a", { "data-key": label, href: address("#/", { q, status: only, offset }) }, label);
  return [
    all.reload_error &&
      h(
        "p",
        { class: "banner" },
        `The last reload was refused, and the old config goes on.\n${all.reload_error}`,
      ),
    section(
      "summary",
      h(
        "h1",
        { class: troubles.length ? "bad" : "active" },
        troubles.length
          ? `${troubles.join(" and ")} ${behind + stuck === 1 ? "is" : "are"} not keeping up`
          : "Keeping up",
      ),
      facts([
        ["Sources", number(total)],
        ["Backlog", number(all.sinks.reduce((sum, sink) => sum + sink.backlog, 0))],
        ["Dead letters", letters(all.dead_letters)],
        all.nodes.length > 0 && ["Nodes", all.nodes.length],
      ]),
      chart(all.activity[""]),
    ),
    sinks(all.sinks),
    section(
      "sources",
      h(
        "form",
        { class: "row", role: "search" },
        h("h2", {}, "Sources"),
        chip("", `all ${number(total)}`),
        Object.entries(statuses).map(([name, many]) => chip(name, `${name} ${number(many)}`)),
        h("input", {
          type: "search",
          name: "q",
          value: q,
          placeholder: "Find a source",
          "aria-label": "Find a source",
        }),
      ),
      table(
        sources,
        [
          ["Source", (source) => [sourceLink(source.name), firstLine(source.error)]],
          ["Status", (source) => status(source.status)],
          ["Watermark", watermark],
          ["Lag", lag],
          ["Last poll", (source) => relative(source.last_poll, now)],
          ["Next poll", (source) => nextPoll(source, now)],
          ["Last hour", (source) => bars(all.activity[source.name])],
          ["Undelivered", (source) => number(source.undelivered)],
          ["Dead", (source) => letters(source.dead_letters, source.name)],
          all.nodes.length > 0 && ["Node", (source) => source.node ?? "–"],
        ],
        (source) => source.name,
      ),
      h(
        "p",
        { class: "row quiet" },
        sources.length
          ? `${number(offset + 1)} to ${number(offset + sources.length)} of ${number(matches)}`
          : "No source matches.",
        offset > 0 && turn("Previous", Math.max(0, offset - SOURCES_AT_A_TIME)),
        offset + sources.length < matches && turn("Next", offset + SOURCES_AT_A_TIME),
      ),
      all.removed_sources.map(({ name, undelivered, dead_letters }) =>
        h(
          "p",
          { class: "removed" },
          `${name} is no longer in the config; ${count(undelivered, "event")} and ${count(dead_letters, "dead letter")} are kept.`,
        ),
      ),
    ),
    all.nodes.length > 0 &&
      section(
        "nodes",
        h("h2", {}, "Nodes"),
        table(all.nodes, [
          ["Node", (node) => node.name],
          ["Sources and sinks", (node) => number(node.holds)],
        ]),
      ),
  ];
}

/**
 * @param {Poll} poll
 * @param {string} now
 */
function poll(poll, now) {
  const counts = [
    `${number(poll.new)} new`,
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
        ["Next poll", nextPoll(source, now)],
        ["Undelivered", number(source.undelivered)],
        ["Dead letters", letters(source.dead_letters, source.name)],
        source.node !== null && ["Node", source.node],
      ]),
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

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 */
export async function dead(ask, { source, after }) {
  /** @type {{now: string, letters: Letter[], has_more: boolean}} */
  const { now, letters, has_more } = await ask(address("api/dead", { source, after }));
  const letter = (
    /** @type {Letter} */ { id, time, source, target, reason, is_stale, reply, event },
  ) =>
    h(
      "details",
      { "data-key": id },
      h(
        "summary",
        {},
        relative(time, now),
        h("strong", {}, source, target && ` → ${target}`),
        h("span", { class: "bad" }, reason.split("\n")[0].slice(0, 160)),
      ),
      h(
        "div",
        {},
        h("pre", { class: "bad" }, reason),
        h("h3", {}, "Event"),
        h("pre", {}, event),
        reply && [h("h3", {}, "Reply"), h("pre", {}, reply)],
        h(
          "p",
          { class: "row" },
          button(
            is_stale ? "Retry anyway" : "Retry",
            address("api/dead/retry", { id, force: is_stale }),
          ),
          is_stale && "A newer event with its key has gone ahead.",
        ),
      ),
    );
  return [
    section(
      "letters",
      h(
        "div",
        { class: "row" },
        h("h1", {}, "Dead letters", source && [" of ", sourceLink(source)]),
        letters.length > 0 && button("Retry all", address("api/dead/retry", { source })),
      ),
      letters.length ? letters.map(letter) : h("p", { class: "quiet" }, "None."),
      h(
        "p",
        { class: "row" },
        after && h("a", { href: address("#/dead", { source }) }, "Oldest"),
        has_more &&
          h("a", { href: address("#/dead", { source, after: letters.at(-1)?.id }) }, "Newer"),
      ),
    ),
  ];
}
