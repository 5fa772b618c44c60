// The pieces that several views are made of.

import { h } from "./dom.js";

/** @typedef {import("./dom.js").Child} Child */
/** @typedef {{items: number[], errors: number[]}} Activity */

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

/** A link to the list of a definition's copies. */
export const copiesLink = (/** @type {string} */ name) =>
  h("a", { href: address("#/", { q: `${name}@` }) }, name);

/** A sink's name, or for a chain a link to its source. */
export const reader = (/** @type {string} */ name) =>
  name.startsWith("source:") ? sourceLink(name.slice("source:".length)) : name;

export const status = (/** @type {string} */ name) => h("span", { class: `status ${name}` }, name);

export const firstLine = (/** @type {string | null} */ error) =>
  error && h("span", { class: "note bad" }, error.split("\n")[0].slice(0, 200));

/**
 * @param {string} label
 * @param {string} url
 * @param {string} done What to say once it is.
 */
export const button = (label, url, done = "") =>
  h("button", { type: "button", "data-post": url, "data-done": done }, label);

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

/** Items rise from the bottom and errors hang from the top, each to its own scale. */
export function bars(/** @type {Activity} */ { items, errors }) {
  /** @type {(values: number[], kind: string, room: number) => Element[]} */
  const draw = (values, kind, room) =>
    values.flatMap((value, minute) => {
      const height = Math.max(4, (room * value) / Math.max(...values));
      return value
        ? [
            h("rect", {
              class: kind,
              x: minute,
              y: kind === "items" ? 100 - height : 0,
              width: 0.8,
              height,
            }),
          ]
        : [];
    });
  const label = `${count(sum(items), "item")} and ${count(sum(errors), "failed poll")} in the last hour`;
  return h(
    "svg",
    {
      viewBox: `0 0 ${items.length} 100`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": label,
    },
    draw(items, "items", 72),
    draw(errors, "errors", 22),
  );
}

export function chart(/** @type {Activity} */ activity) {
  const { items, errors } = activity;
  const totals = [
    `${count(sum(items), "item")}, at most ${number(Math.max(...items))} a minute; `,
    h("span", { class: sum(errors) > 0 && "bad" }, count(sum(errors), "failed poll")),
  ];
  return h(
    "figure",
    {},
    bars(activity),
    h("figcaption", {}, h("span", {}, "an hour ago"), h("span", {}, totals), h("span", {}, "now")),
  );
}
