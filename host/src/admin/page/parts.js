// The pieces that several views are made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{items: number[], updates: number[], deletions: number[], errors: number[]}} Activity */
/** @typedef {{kind: string, reason: string, until: string?}} Hold */

export const number = (/** @type {number} */ value) => value.toLocaleString("en");

export const count = (/** @type {number} */ value, /** @type {string} */ noun) =>
  `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** In its two largest units. */
export function duration(/** @type {number} */ seconds) {
  const whole = Math.round(seconds);
  const units = [whole / 86400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60].map(Math.floor);
  const first = whole ? units.findIndex(Boolean) : 3;
  return units
    .map((value, unit) => value + "dhms"[unit])
    .slice(first, first + 2)
    .join(" ");
}

/**
 * By the server's clock, which the browser's need not agree with.
 * @param {string | null} time
 * @param {string} now
 */
export function relative(time, now) {
  if (!time) return "–";
  const seconds = (Date.parse(time) - Date.parse(now)) / 1000;
  return h(
    "time",
    { datetime: time, title: new Date(time).toLocaleString() },
    seconds > 0 ? `in ${duration(seconds)}` : `${duration(-seconds)} ago`,
  );
}

/** Says when a hold ends, as the end of a sentence like "It waits …". */
export function untilWhen(/** @type {Hold} */ { kind, until }) {
  if (until) return `until ${new Date(until).toLocaleTimeString()}`;
  return kind === "full_outbox"
    ? "until its events are delivered or its dead letters dropped"
    : "until the answer comes or times out";
}

/** Shows what a text has between backticks as code. */
export const prose = (/** @type {string} */ text) =>
  text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/**
 * @param {string} path
 * @param {Record<string, string | number | boolean | null | undefined>} query
 */
export function address(path, query = {}) {
  const pairs = Object.entries(query)
    .filter(([, value]) => value)
    .map(([name, value]) => [name, String(value)]);
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export const sourceLink = (/** @type {string} */ name) =>
  h("a", { href: `#/sources/${encodeURIComponent(name)}` }, name);

/** Returns the source that a sink's name stands for, if that is a chain. */
export const chainOf = (/** @type {string} */ name) => name.match(/^source:(.*)/)?.[1];

/** A link to a sink's row and its sources, or for a chain to its source. */
export function reader(/** @type {string} */ name, to = "sinks") {
  const chain = chainOf(name);
  if (chain) return sourceLink(chain);
  return h("a", { href: address("#/", { sink: name }), "data-to": to }, name);
}

export const status = (/** @type {string} */ name) => h("span", { class: `status ${name}` }, name);

export const firstLine = (/** @type {string | null} */ error) =>
  error && h("span", { class: "note bad" }, error.split("\n")[0].slice(0, 200));

/**
 * A button keeps its place and its focus while it is of no use, so that no other takes either.
 * @param {string} label
 * @param {string} url
 * @param {{done?: string, isUsable?: boolean}} options `done` is what to say once it is.
 */
export const button = (label, url, { done = "", isUsable = true } = {}) =>
  h(
    "button",
    {
      type: "button",
      "data-key": label,
      "data-post": url,
      "data-done": done,
      "aria-disabled": String(!isUsable),
    },
    label,
  );

/** A box whose text goes into the address under `name`. */
export const box = (/** @type {Record<string, string>} */ { label, ...attributes }) =>
  h("input", { placeholder: label, "aria-label": label, ...attributes });

/**
 * Returns `offset`, or that of the last page if the list has become too short for it.
 * @param {number} offset
 * @param {number} total
 * @param {number} size
 */
export const withinList = (offset, total, size) =>
  offset < total ? offset : Math.max(0, Math.ceil(total / size) - 1) * size;

/**
 * Says which part of a list is shown, and links to the parts before and after it.
 * @param {{offset: number, total: number, size: number, to: string}} list `to` is its section.
 * @param {(offset: number) => string} addressAt
 */
export function pager({ offset, total, size, to }, addressAt) {
  /** @type {(label: string, offset: number) => Element} */
  const turn = (label, offset) =>
    h("a", { "data-key": label, "data-to": to, href: addressAt(offset) }, label);
  const end = Math.min(total, offset + size);
  return h(
    "p",
    { class: "row quiet" },
    `${number(offset + 1)} to ${number(end)} of ${number(total)}`,
    offset > 0 && turn("Previous", Math.max(0, offset - size)),
    end < total && turn("Next", end),
  );
}

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(false | [string, (row: Row) => Child])[]} columns
 * @param {(row: Row) => string} [key]
 */
export function table(rows, columns, key) {
  const shown = columns.filter((column) => column !== false);
  const cells = (/** @type {Row} */ row) =>
    shown.map(([label, cell]) => h("td", { "data-label": label }, cell(row)));
  return h(
    "table",
    {},
    h(
      "thead",
      {},
      h(
        "tr",
        {},
        shown.map(([label]) => h("th", { scope: "col" }, label)),
      ),
    ),
    h(
      "tbody",
      {},
      rows.map((row) => h("tr", { "data-key": key?.(row) }, cells(row))),
    ),
  );
}

export const facts = (/** @type {(false | [string, Child])[]} */ all) =>
  h(
    "dl",
    {},
    all.map((fact) => fact && h("div", {}, h("dt", {}, fact[0]), h("dd", {}, fact[1]))),
  );

const sum = (/** @type {number[]} */ values) => values.reduce((a, b) => a + b, 0);

/** Items rise from the bottom, by kind, and errors hang from the top, each to its own scale. */
export function bars(/** @type {Activity} */ { items, updates, deletions, errors }) {
  /** @type {(kind: string, values: number[], scale: number[], room: number) => Element[]} */
  const draw = (kind, values, scale, room) =>
    values.flatMap((value, x) => {
      const height = Math.max(4, (room * value) / Math.max(...scale));
      const y = kind === "errors" ? 0 : 100 - height;
      return value ? [h("rect", { class: kind, x, y, width: 0.8, height })] : [];
    });
  const changes = updates.map((updated, minute) => updated + deletions[minute]);
  const label = `${count(sum(items), "item")} and ${count(sum(errors), "failed poll")} in the last hour`;
  return h(
    "svg",
    {
      viewBox: `0 0 ${items.length} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": label,
    },
    draw("items", items, items, 72),
    draw("updates", changes, items, 72),
    draw("deletions", deletions, items, 72),
    draw("errors", errors, errors, 22),
  );
}

export function chart(/** @type {Activity} */ activity) {
  const { items, errors } = activity;
  const updated = sum(activity.updates);
  const deleted = sum(activity.deletions);
  /** @type {(kind: string, many: number, word: string) => Element} */
  const legend = (kind, many, word) =>
    h("span", { class: `legend ${kind}` }, `${number(many)} ${word}`);
  const totals = [
    `${count(sum(items), "item")}, at most ${number(Math.max(...items))} a minute: `,
    legend("items", sum(items) - updated - deleted, "new"),
    ", ",
    legend("updates", updated, "updated"),
    ", ",
    legend("deletions", deleted, "deleted"),
    "; ",
    h("span", { class: sum(errors) > 0 && "bad" }, count(sum(errors), "failed poll")),
  ];
  return h(
    "figure",
    {},
    bars(activity),
    h("figcaption", {}, h("span", {}, "an hour ago"), h("span", {}, totals), h("span", {}, "now")),
  );
}
