// Why did this item not arrive?

import { h } from "./dom.js";
import {
  address,
  box,
  button,
  chainOf,
  count,
  duration,
  prose,
  reader,
  relative,
  table,
} from "./parts.js";
import { section } from "./sections.js";

/** @typedef {import("./sections.js").Source} Source */
/** @typedef {import("./polls.js").Poll} Poll */
/** @typedef {{id: string, time: string, place: string, letter: number?, reader: string?, failures: number, reason: string?, is_keyless: boolean, is_stale: boolean}} StoredEvent */
/** @typedef {{is_in_unfinished_poll: boolean, is_deleted: boolean, is_lacking: boolean, seconds_ago: number?}} Remembered */
/** @typedef {{key: string, keeps_keys: boolean, dedupe: string, skips_existing: boolean, is_spooled: boolean, remembered: Remembered?, events: StoredEvent[]}} Traces */

/** What it means for an item that its event is in each place. */
const OF_ITEM = /** @type {Record<string, string>} */ ({
  queued: "It has been read, and awaits delivery to `SINK`.",
  held: "It has been read, and is held until its poll or wait ends.",
  dead: "It is in a dead letter for `SINK`.",
  set_aside: "A hook failed on it, so it was set aside as a dead letter.",
  dropped: "An event of it never arrived at `SINK`, because its dead letter was dropped.",
  retried: "A hook failed on it once. That dead letter was retried, as an event without a key.",
});
/** The same, for an event that a chain runs for. */
const OF_RUN = /** @type {Record<string, string>} */ ({
  queued: "has not succeeded yet.",
  dead: "has failed, and is a dead letter.",
  dropped: "has failed, and its dead letter was dropped.",
});

function ofEvent(/** @type {StoredEvent} */ { place, reader, is_keyless, is_stale }) {
  if (is_keyless) return "The `key` hook failed on an item with this value, now a dead letter.";
  const chain = reader && chainOf(reader);
  const sentence = chain
    ? `The run of \`${chain}\` for this key ${OF_RUN[place]}`
    : OF_ITEM[place].replace("`SINK`", reader ? `\`${reader}\`` : "any sink");
  return is_stale ? `${sentence} A newer event of it has got through since.` : sentence;
}

/** What may be said of a key that has left no trace. */
function ofUnknownKey(/** @type {Traces} */ { keeps_keys }, /** @type {Source} */ source) {
  const isReading = ["active", "stalled"].includes(source.status);
  return [
    keeps_keys
      ? "No poll has returned it, or none within `remember`. Look at the requests below: the watermark may be past it, `split` may leave it out, or `key` may have failed on it."
      : "No event of it is waiting. This source remembers no keys, so nothing more is known.",
    !isReading && `The source is ${source.status}, so it may not have read that far.`,
    source.for_each &&
      `No run for such a key of \`${source.for_each}\` is waiting or dead. Look up the key of the item's parent too.`,
  ];
}

/** Says when a poll last had the key. */
function lastSeen(/** @type {Remembered} */ { is_in_unfinished_poll, seconds_ago }) {
  if (is_in_unfinished_poll) return "A poll that has not finished has returned it.";
  return seconds_ago
    ? `A poll last returned it ${duration(seconds_ago)} before the last successful one.`
    : "The last successful poll returned it.";
}

/** Says where the events of a known key have gone that the store no longer has. */
function whereTo(/** @type {Traces} */ traces, /** @type {Source} */ { readers }) {
  const forSinks = traces.events.filter(({ reader }) => !reader || !chainOf(reader));
  const isSettled = forSinks.every(({ place }) => ["dropped", "retried"].includes(place));
  const chains = readers.map(chainOf).filter(Boolean);
  const what = traces.dedupe === "key" ? "Its first version" : "It";
  const unless = ", unless it was there at the first poll, which `skip_existing` leaves out";
  return [
    forSinks.length === 0 &&
      chains.length < readers.length &&
      `${what} has been delivered to the sinks that the source then had${traces.skips_existing ? unless : ""}.`,
    forSinks.length > 0 &&
      isSettled &&
      traces.dedupe !== "key" &&
      "poller does not record whether it has changed since. If it has, that change has gone out as usual.",
    chains.length > 0 &&
      `It starts runs of \`${chains.join("`, `")}\`; look their items up on that source's page.`,
  ];
}

/**
 * What may be said of a key that dedupe knows.
 * @param {Traces} traces
 * @param {Remembered} remembered
 * @param {Source} source
 */
function ofKnownKey(traces, remembered, source) {
  if (remembered.is_deleted) return ["Its last event is a deletion."];
  if (traces.events.some(({ place, is_keyless }) => place === "set_aside" && !is_keyless)) {
    return ["Another version of it has passed the hooks."];
  }
  if (remembered.is_lacking) {
    const why = source.deletions_held ? "`max_deletes` holds deletions back" : "that needs proof";
    return [`The last whole listing lacked it. It is not deleted yet, since ${why}.`];
  }
  return [
    lastSeen(remembered),
    ...whereTo(traces, source),
    traces.dedupe === "key"
      ? 'With `dedupe = "key"`, every later item with this key is skipped, even if it has changed.'
      : "It is skipped for as long as it does not change.",
  ];
}

/** Returns the sentences that tell what has become of a key. */
function story(/** @type {Traces} */ traces, /** @type {Source} */ source) {
  const ofEvents = [...new Set(traces.events.map(ofEvent))];
  if (traces.is_spooled) return [OF_ITEM.held, ...ofEvents];
  if (traces.remembered) return [...ofEvents, ...ofKnownKey(traces, traces.remembered, source)];
  return ofEvents.length ? ofEvents : ofUnknownKey(traces, source);
}

/** Says what the latest poll that names the key did with it. A poll names only a few. */
function lastMention(/** @type {string} */ key, /** @type {Poll[]} */ polls, now = "") {
  for (const { started, items } of polls) {
    const own = items.find(({ keys }) => keys.includes(key));
    if (own)
      return h("p", {}, "The poll ", relative(started, now), prose(`: ${own.action}, ${own.why}.`));
  }
  return null;
}

/**
 * @param {string} typed
 * @param {Traces?} traces
 * @param {{source: Source, polls: Poll[], now: string}} view
 */
export function lookup(typed, traces, { source, polls, now }) {
  const place = (/** @type {StoredEvent} */ { place, letter: id }) =>
    id ? h("a", { href: address("#/dead", { id }) }, `dead letter ${id}`) : place;
  const retry = (/** @type {StoredEvent} */ { letter: id, is_stale }) =>
    id && button("Retry", address("api/dead/retry", { id }), { isUsable: !is_stale });
  const answer = (/** @type {Traces} */ traces) => [
    h(
      "p",
      { role: "status" },
      h("code", {}, traces.key),
      prose(`: ${story(traces, source).filter(Boolean).join(" ")}`),
    ),
    lastMention(traces.key, polls, now),
    traces.events.length > 0 &&
      table(
        traces.events,
        [
          ["Event", (event) => h("code", {}, event.id)],
          ["Read", (event) => relative(event.time, now)],
          ["Is", place],
          ["For", (event) => (event.reader ? reader(event.reader) : "–")],
          [
            "Why",
            ({ reason, failures }) =>
              [reason, failures && `tried ${count(failures, "time")}`].filter(Boolean).join("; "),
          ],
          traces.events.some(({ letter }) => letter) && ["Action", retry],
        ],
        (event) => `${event.id} ${event.reader} ${event.letter}`,
      ),
  ];
  return section(
    "key",
    h(
      "form",
      { class: "row" },
      h("h2", {}, "Where is an item?"),
      box({ name: "key", value: typed, label: "An item's key" }),
      h("button", {}, "Look up"),
    ),
    traces && answer(traces),
  );
}
