// Joins a module's functions to the component's interfaces. `poller build` starts from here.

import { Page, parse, stringify } from "./index.js";

/**
 * The `page` interface of poller:logic, as jco binds it.
 * @typedef {object} Host
 * @property {() => string} settings
 * @property {() => {url: string, status: number, success: boolean, headers: [string, string][], links: [string, string][], format: string}} response
 * @property {() => {watermark?: string, cursor?: string, item?: string, outputs?: string, number: bigint, total: bigint, now: string}} position
 * @property {() => Uint8Array} body
 * @property {() => string} text
 */

/**
 * @param {Record<string, (...values: any[]) => any>} hooks
 * @param {Host} host
 */
export function interfaces(hooks, host) {
  /** @type {Page | undefined} */
  let fetched;
  const page = () => (fetched ??= fetchPage(host));

  /** @param {string} name */
  const askOfEach = (name) => (/** @type {string[]} */ items) =>
    items.map((item) => {
      try {
        return { tag: "ok", val: stringify(now(hooks[name](parse(item), page()))) };
      } catch (error) {
        return { tag: "err", val: describe(error) };
      }
    });
  /** @param {string} name */
  const ask = (name) => now(hooks[name](page()));

  return {
    settingsCheck: {
      checkSettings: guard(() => refuse(now(hooks.checkSettings(parse(host.settings()))))),
    },
    responseCheck: { checkResponse: guard(() => toVerdict(ask("checkResponse"))) },
    terminalCondition: { checkProgress: guard(() => toProgress(ask("until"))) },
    split: { split: guard(() => toItems(ask("split"))) },
    idempotencyKey: { keys: askOfEach("key") },
    watermark: { watermarks: askOfEach("watermark") },
    responseWatermark: { responseWatermark: guard(() => stringify(ask("responseWatermark"))) },
    rowCount: { countRows: guard(() => toCounts(ask("countRows"))) },
    paging: {
      nextPage: guard((/** @type {bigint} */ count) => {
        page().count = Number(count);
        return hooks.nextCursor
          ? { tag: "cursor", val: stringify(ask("nextCursor")) }
          : toNext(ask("nextUrl"));
      }),
    },
  };
}

/** @param {Host} host */
function fetchPage(host) {
  const { headers, links, ...response } = host.response();
  const { watermark, cursor, item, outputs, number, total, now } = host.position();
  return new Page("", {
    ...response,
    headers: Object.fromEntries(headers),
    links: Object.fromEntries(links),
    settings: parse(host.settings()),
    watermark: parse(watermark ?? "null"),
    cursor: parse(cursor ?? "null"),
    item: parse(item ?? "null"),
    outputs: parse(outputs ?? "null"),
    number: Number(number),
    total: Number(total),
    now,
    bytes: () => host.body(),
    text: () => host.text(),
  });
}

/**
 * A promise would be written as `{}`, the same for every item.
 * @param {any} answer
 */
function now(answer) {
  if (answer instanceof Promise) throw new TypeError("a hook cannot be async");
  return answer;
}

/**
 * jco takes a thrown string for the error of a `result`.
 * @param {(...values: any[]) => unknown} hook
 */
function guard(hook) {
  return (/** @type {unknown[]} */ ...values) => {
    try {
      return hook(...values);
    } catch (error) {
      throw describe(error);
    }
  };
}

/**
 * The exception, and the innermost place in the author's own files.
 * @param {unknown} error
 */
function describe(error) {
  /** @type {string[]} From bundle.js. */
  const places = Reflect.get(globalThis, "pollerPlaces") ?? [];
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  for (const [, name, line] of stack.matchAll(/^(.*)@.*poller-entry\.js:(\d+):\d+$/gm)) {
    const place = places[Number(line) - 1];
    if (place) return `${error} (${place}${name && ` in ${name}`})`;
  }
  return `${error}`;
}

/** @param {number} seconds */
const milliseconds = (seconds) =>
  BigInt(Math.min(Math.max(0, Math.round(seconds * 1000)), 2 ** 53));

/** @param {any} answer */
function toVerdict(answer) {
  if (answer === undefined || answer === null) return { tag: "accept" };
  if (answer.verdict === "retry") return { tag: "retry", val: milliseconds(answer.seconds) };
  if (answer.verdict === "reset") return { tag: "reset" };
  if (answer.verdict === "fail") return { tag: "fail", val: String(answer.reason) };
  throw new TypeError(`expected nothing, retry(), reset() or fail(…), not ${stringify(answer)}`);
}

/** @param {any} answer */
function toProgress(answer) {
  if (answer === true) return { tag: "done" };
  if (!answer) return { tag: "pending", val: undefined };
  if (answer.verdict === "pending") return { tag: "pending", val: milliseconds(answer.seconds) };
  if (answer.verdict === "fail") return { tag: "failed", val: String(answer.reason) };
  throw new TypeError(`expected true, false, pending(…) or fail(…), not ${stringify(answer)}`);
}

/** @param {any} items */
function toItems(items) {
  if (typeof items !== "object" || !items?.[Symbol.iterator]) {
    throw new TypeError(
      `expected an array of items, not ${items === null ? "null" : typeof items}`,
    );
  }
  return Array.from(items, (item) => stringify(now(item)));
}

/** @param {any} count */
function toCounts(count) {
  if (Number.isSafeInteger(count) && count >= 0) return BigUint64Array.of(BigInt(count));
  throw new TypeError(`expected a count, not ${stringify(count)}`);
}

/** @param {unknown} url */
function toNext(url) {
  if (url === undefined || url === null || url === false) return { tag: "end" };
  if (typeof url === "string" || url instanceof URL) return { tag: "url", val: String(url) };
  throw new TypeError(`expected a URL or null, not ${stringify(url)}`);
}

/** @param {any} answer What `checkSettings` returned, where it might have thrown. */
function refuse(answer) {
  if (answer !== undefined && answer !== null && answer !== true) throw answer.reason ?? answer;
}
