// The dead letters.

import { h } from "./dom.js";
import { address, button, relative, sourceLink } from "./parts.js";
import { section } from "./sections.js";

/** @typedef {import("./sections.js").Ask} Ask */
/** @typedef {{id: number, time: string, source: string, target: string?, reason: string, is_stale: boolean, reply: string?, event: string}} Letter */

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
