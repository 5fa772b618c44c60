// The dead letters.

import { h } from "./dom.js";
import {
  address,
  box,
  button,
  number,
  pager,
  reader,
  relative,
  sourceLink,
  withinList,
} from "./parts.js";
import { section } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {{id: number, time: string, source: string, target: string?, key: string?, reason: string, is_stale: boolean, reply: string?, event: string}} Letter */

const LETTERS_AT_A_TIME = 20;

/**
 * @param {Letter} letter
 * @param {string} now
 * @param {boolean} isOpen
 */
function letter({ id, time, source, target, key, reason, is_stale, reply, event }, now, isOpen) {
  return h(
    "details",
    { "data-key": id, open: isOpen && "open" },
    h(
      "summary",
      {},
      relative(time, now),
      key !== null && h("span", {}, "key ", h("code", {}, key.slice(0, 120))),
      h("strong", {}, source, target && ` → ${target}`),
      h("span", { class: "bad" }, reason.split("\n")[0].slice(0, 160)),
    ),
    h(
      "div",
      {},
      h(
        "p",
        { class: "row" },
        button("Retry", address("api/dead/retry", { id }), { isUsable: !is_stale }),
        is_stale && button("Retry anyway", address("api/dead/retry", { id, force: true })),
        is_stale && "A newer event with its key has gone ahead.",
        h("span", { class: "quiet" }, `Dead letter ${id}`),
      ),
      h("pre", { class: "bad" }, reason),
      h("h3", {}, "Event"),
      h("pre", {}, event),
      reply && [h("h3", {}, "Reply"), h("pre", {}, reply)],
    ),
  );
}

/**
 * @param {Ask} ask
 * @param {Record<string, string>} query
 */
export async function dead(ask, query) {
  const { source, sink, id, q } = query;
  const filter = { source, sink, id, q };
  /** @type {(offset: number) => Promise<{now: string, letters: Letter[], matches: number}>} */
  const askAt = (offset) => ask(address("api/dead", { ...filter, offset }));
  const wanted = Number(query.offset) || 0;
  let page = await askAt(wanted);
  const offset = withinList(wanted, page.matches, LETTERS_AT_A_TIME);
  if (offset !== wanted) page = await askAt(offset);
  const { now, letters, matches } = page;
  const list = { offset, total: matches, size: LETTERS_AT_A_TIME, to: "letters" };
  return [
    section(
      "letters",
      h(
        "form",
        { class: "row", role: "search" },
        h(
          "h1",
          {},
          `${number(matches)} dead letter${matches === 1 ? "" : "s"}`,
          source && [" of ", sourceLink(source)],
          sink && [" for ", reader(sink)],
        ),
        box({ type: "search", name: "q", value: q, label: "Find a key or a text" }),
        button(q || id ? "Retry these" : "Retry all", address("api/dead/retry", filter), {
          isUsable: matches > 0,
        }),
      ),
      letters.map((each) => letter(each, now, Boolean(id))),
      matches > 0 && pager(list, (offset) => address("#/dead", { ...filter, offset })),
    ),
  ];
}
