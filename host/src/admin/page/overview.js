// Is it keeping up?

import { h } from "./dom.js";
import {
  address,
  bars,
  chart,
  copiesLink,
  count,
  facts,
  firstLine,
  number,
  relative,
  sourceLink,
  status,
  table,
} from "./parts.js";
import { section, lag, watermark, letters, nextPoll, progress, sinks } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {import("./sections.js").Source} Source */
/** @typedef {import("./sections.js").Sink} Sink */
/** @typedef {import("./parts.js").Activity} Activity */

const SOURCES_AT_A_TIME = 50;

/** A link to the source, or to the list of the copies that it stands for. */
function title(/** @type {Source} */ { name, copies }) {
  if (!copies) return sourceLink(name);
  const counts = Object.entries(copies).map(([status, many]) => `${number(many)} ${status}`);
  return [copiesLink(name), h("span", { class: "note" }, `Copies: ${counts.join(", ")}`)];
}

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 */
export async function overview(ask, { q, status: only, offset: from }) {
  const offset = Number(from) || 0;
  /** @type {{now: string, statuses: Record<string, number>, matches: number, sources: Source[], removed_sources: Source[], activity: Record<string, Activity>, sinks: Sink[], dead_letters: number, nodes: {name: string, holds: number}[], broken_entries: number, entry_errors: string[], reload_error: string?}} */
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
    all.broken_entries > 0 &&
      h(
        "p",
        { class: "banner" },
        `${all.broken_entries === 1 ? "One entry is" : `${number(all.broken_entries)} entries are`} wrong.\n`,
        all.entry_errors.join("\n"),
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
          ["Source", (source) => [title(source), firstLine(source.error), progress(source)]],
          ["Status", (source) => status(source.status)],
          ["Watermark", watermark],
          ["Lag", lag],
          ["Last poll", (source) => relative(source.last_poll, now)],
          ["Next poll", (source) => nextPoll(source, now)],
          ["Last hour", (source) => (source.copies ? "–" : bars(all.activity[source.name]))],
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
