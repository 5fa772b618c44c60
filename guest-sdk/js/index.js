// Write a poller module as plain functions that module.js exports. Define only those that you need.
//
//   checkSettings(settings)    throw to refuse the source's settings
//   checkResponse(page)        nothing, retry(seconds), reset() or fail(reason)
//   until(page)                true, false, pending(seconds) or fail(reason)
//   split(page)                the items
//   key(item, page)
//   watermark(item, page)
//   responseWatermark(page)    a token, or null
//   countRows(page)            how many rows the API sent, if split filters them
//   nextUrl(page)              a URL, or null
//   nextCursor(page)           a cursor, or null
//
// An exception fails the poll, except that one from key or watermark sets just that item aside.

import { parse } from "./json.js";

export { LongDecimal, parse, stringify } from "./json.js";

/** One response, and where in the poll it came. In tests: `new Page('{"items": []}')`. */
export class Page {
  status = 200;
  /** Whether the source accepts the status. Only `checkResponse` sees false. */
  success = true;
  url = "https://api.example/";
  /** @type {Record<string, string | undefined>} With lower-case names. */
  headers = {};
  /** @type {Record<string, string | undefined>} The Link header, by rel. */
  links = {};
  format = "json";
  /** @type {Record<string, any>} */
  settings = {};
  /** @type {any} The stored one, if there is one yet. */
  watermark = null;
  /** @type {any} */
  cursor = null;
  /** @type {any} In a chain, the data of the parent's event. */
  item = null;
  /** @type {any} In a chain, every ancestor's, by source. */
  outputs = null;
  number = 1;
  /** How many rows the poll's earlier pages had. */
  total = 0;
  /** How many this page has. Only `nextUrl` and `nextCursor` see it. */
  count = 0;
  /** When the poll started. */
  now = "2026-01-01T00:00:00Z";

  #body;
  /** @type {any} */
  #parsed;

  /**
   * @param {string | Uint8Array} body
   * @param {Partial<Page>} fields
   */
  constructor(body = "", fields = {}) {
    this.#body = body;
    Object.assign(this, fields);
  }

  /** @returns {Uint8Array} */
  bytes() {
    return typeof this.#body === "string" ? new TextEncoder().encode(this.#body) : this.#body;
  }

  /** @returns {string} The body, decoded from its charset. */
  text() {
    return new TextDecoder("utf-8", { fatal: true }).decode(this.bytes());
  }

  /** @returns {any} The body, parsed once for all hooks; see {@link parse}. */
  json() {
    return (this.#parsed ??= parse(this.text()));
  }
}

/**
 * Repeat the request under the source's `retry`, waiting at least this long.
 * @param {number} seconds
 */
export const retry = (seconds = 0) => ({ verdict: "retry", seconds });

/** The watermark has expired: go back to `initial_watermark`. */
export const reset = () => ({ verdict: "reset" });

/**
 * Fail the poll, or the wait.
 * @param {string} reason
 */
export const fail = (reason) => ({ verdict: "fail", reason });

/**
 * The wait is not over. Look again after this long.
 * @param {number} seconds
 */
export const pending = (seconds) => ({ verdict: "pending", seconds });
