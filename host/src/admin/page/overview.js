// Is it keeping up?

import { h } from "./dom.js";
import {
  address,
  bars,
  box,
  chart,
  count,
  facts,
  firstLine,
  number,
  pager,
  relative,
  sourceLink,
  status,
  table,
  withinList,
} from "./parts.js";
import { banner, lag, letters, nextPoll, notes, section, sinks, watermark } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {import("./sections.js").Source} Source */
/** @typedef {import("./sections.js").Sink} Sink */
/** @typedef {import("./parts.js").Activity} Activity */
/** @typedef {{now: string, statuses: Record<string, number>, sources_in_trouble: number, frozen: string[], matches: number, sources: Source[], removed_sources: Source[], activity: Record<string, Activity>, sinks: Sink[], dead_letters: number, nodes: {name: string, holds: number}[], broken_entries: number, entry_errors: string[], reload_error: string?}} Overview */

const SOURCES_AT_A_TIME = 50;

const totalOf = (/** @type {Overview} */ { statuses }) =>
  Object.values(statuses).reduce((a, b) => a + b, 0);

/** The headline. It is green only if nothing at all needs an operator. */
function verdict(/** @type {Overview} */ all) {
  // A chain that is failing has been counted as a source.
  const failingSinks = all.sinks.filter((sink) => sink.error && sink.kind !== "chain").length;
  const behind = all.sources_in_trouble + failingSinks;
  const who = [
    all.sources_in_trouble && count(all.sources_in_trouble, "source"),
    failingSinks && count(failingSinks, "sink"),
  ];
  const caveats = [
    all.dead_letters && count(all.dead_letters, "dead letter"),
    (all.broken_entries || all.reload_error) && "an error in the config",
  ].filter(Boolean);
  /** @type {(tone: string, text: string) => Element} */
  const headline = (tone, text) => h("h1", { id: "verdict", class: tone }, text);
  if (behind) {
    const subject = who.filter(Boolean).join(" and ");
    return headline("bad", `${subject} ${behind === 1 ? "is" : "are"} not keeping up`);
  }
  if (all.frozen.length) return headline("bad", "A process is frozen");
  if (caveats.length) return headline("warning", `Keeping up, with ${caveats.join(" and ")}`);
  return headline("active", "Keeping up");
}

/**
 * @param {Overview} all
 * @param {Record<string, string>} query
 * @param {number} offset
 */
function sources(all, query, offset) {
  const { q, status: only, sink } = query;
  /** @type {(label: string, change: Record<string, string>, isOn: boolean) => Element} */
  const chip = (label, change, isOn) =>
    h(
      "a",
      {
        class: `chip ${change.status ?? ""}`,
        "data-key": change.status ?? "sink",
        "data-to": "sources",
        href: address("#/", { q, status: only, sink, ...change }),
        "aria-current": String(isOn),
      },
      label,
    );
  const list = { offset, total: all.matches, size: SOURCES_AT_A_TIME, to: "sources" };
  return section(
    "sources",
    h(
      "form",
      { class: "row", role: "search" },
      h("h2", {}, "Sources"),
      sink && chip(`of the sink ${sink} ×`, { sink: "" }, true),
      chip(`all ${number(totalOf(all))}`, { status: "" }, !only),
      Object.entries(all.statuses).map(([status, many]) =>
        chip(`${status} ${number(many)}`, { status }, status === only),
      ),
      box({ type: "search", name: "q", value: q, label: "Find a source" }),
    ),
    table(
      all.sources,
      [
        ["Source", (source) => [sourceLink(source.name), firstLine(source.error), notes(source)]],
        ["Status", (source) => status(source.status)],
        ["Watermark", watermark],
        ["Lag", lag],
        ["Last poll", (source) => relative(source.last_poll, all.now)],
        ["Next poll", (source) => nextPoll(source, all.now)],
        ["Last hour", (source) => (source.copies ? "–" : bars(all.activity[source.name]))],
        ["Undelivered", (source) => number(source.undelivered)],
        ["Dead", (source) => letters(source.dead_letters, { source: source.name })],
        all.nodes.length > 0 && ["Node", (source) => source.node ?? "–"],
      ],
      (source) => source.name,
    ),
    all.matches
      ? pager(list, (offset) => address("#/", { ...query, offset }))
      : h("p", { class: "quiet" }, only ? `No ${only} source matches.` : "No source matches."),
    all.removed_sources.map(({ name, undelivered, dead_letters }) =>
      h(
        "p",
        { class: "removed" },
        `${name} is no longer in the config; ${count(undelivered, "event")} and ${count(dead_letters, "dead letter")} are kept.`,
      ),
    ),
  );
}

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 */
export async function overview(ask, query) {
  const { q, status, sink } = query;
  /** @type {(offset: number) => Promise<Overview>} */
  const askAt = (offset) => ask(address("api/overview", { q, status, sink, offset }));
  const wanted = Number(query.offset) || 0;
  let all = await askAt(wanted);
  const offset = withinList(wanted, all.matches, SOURCES_AT_A_TIME);
  if (offset !== wanted) all = await askAt(offset);
  const entries =
    all.broken_entries === 1 ? "One entry is" : `${number(all.broken_entries)} entries are`;
  return [
    ...all.frozen.map(banner),
    all.reload_error &&
      banner(`The last reload was refused, and the old config goes on.\n${all.reload_error}`),
    all.broken_entries > 0 && banner([`${entries} wrong.`, ...all.entry_errors].join("\n")),
    section(
      "summary",
      verdict(all),
      facts([
        ["Sources", number(totalOf(all))],
        ["Backlog", number(all.sinks.reduce((sum, sink) => sum + sink.backlog, 0))],
        ["Dead letters", letters(all.dead_letters)],
        all.nodes.length > 0 && ["Nodes", all.nodes.length],
      ]),
      chart(all.activity[""]),
    ),
    sinks(
      all.sinks.filter(({ name }) => !sink || name === sink),
      "#/",
      query,
    ),
    sources(all, query, offset),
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
