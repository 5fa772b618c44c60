// Write a poller module as plain functions that module.js or module.ts exports. Define only those
// that you need.
//
//   checkSettings(settings)    throws to refuse the source's settings
//   listPath(settings, format) returns the names that lead to the list, to read it in slices
//   checkResponse(page)        returns nothing, retry(seconds), reset() or fail(reason)
//   until(page)                returns true, false, pending(seconds) or fail(reason)
//   split(page)                returns the items
//   key(item, page)            returns the item's key
//   watermark(item, page)      returns the item's watermark
//   compare(item, page)        returns the part of the item that counts as its content
//   deletedWhen(item, page)    returns true if the item is the API's tombstone for its key
//   responseWatermark(page)    returns a token, or null
//   countRows(page)            returns how many rows the API sent, if split filters them
//   nextUrl(page)              returns a URL, or null
//   nextCursor(page)           returns a cursor, or null
//
// An exception fails the poll, except that one from a hook that takes an item only makes that item
// a dead letter.

import { parse } from "./json.js";

export { LongDecimal, parse, stringify } from "./json.js";

/** @typedef {{verdict: "retry", seconds: number}} Retry */
/** @typedef {{verdict: "reset"}} Reset */
/** @typedef {{verdict: "fail", reason: string}} Fail */
/** @typedef {{verdict: "pending", seconds: number}} Pending */
/** @typedef {Retry | Reset | Fail | null | undefined} Verdict The result of `checkResponse`. */
/** @typedef {boolean | Pending | Fail} Progress The result of `until`. */

/**
 * One response, and its position in the poll.
 *
 * In tests, make one like this: `new Page('{"items": []}')`.
 */
export class Page {
  /** The HTTP status. */
  status = 200;
  /** Whether the source accepts the status. Only `checkResponse` sees false. */
  success = true;
  /** The URL that answered, after redirects. */
  url = "https://api.example/";
  /** @type {Record<string, string | undefined>} The headers, with lower-case names. */
  headers = {};
  /** @type {Record<string, string | undefined>} The URLs of the Link header, by rel. */
  links = {};
  /** The body's format, from the source's `format` or else from the Content-Type. */
  format = "json";
  /** @type {Record<string, any>} The source's `settings` table. */
  settings = {};
  /** @type {any} The stored watermark, if there is one yet. */
  watermark = null;
  /** @type {any} The cursor that led to this page. The first page has none. */
  cursor = null;
  /** @type {any} The data of the parent's event, if the source is in a chain. */
  item = null;
  /** @type {any} The data of every ancestor's event by source name, if the source is in a chain. */
  outputs = null;
  /** @type {{start: any, end: any}?} What the request asked for, if the source has `window`. */
  window = null;
  /** The page's number, from 1. */
  number = 1;
  /** The number of rows on the poll's earlier pages. */
  total = 0;
  /** The number of rows on this page. Only `nextUrl` and `nextCursor` see it. */
  count = 0;
  /** The time when the poll started, in RFC 3339. */
  now = "2026-01-01T00:00:00Z";

  #body;
  /** @type {any} */
  #parsed;

  /**
   * @param {string | Uint8Array} body
   * @param {Partial<Page>} fields The fields that differ from the defaults above.
   */
  constructor(body = "", fields = {}) {
    this.#body = body;
    Object.assign(this, fields);
  }

  /** @returns {Uint8Array} The body's bytes, decompressed. */
  bytes() {
    return typeof this.#body === "string" ? new TextEncoder().encode(this.#body) : this.#body;
  }

  /** @returns {string} The body, decoded from its charset. */
  text() {
    return new TextDecoder("utf-8", { fatal: true }).decode(this.bytes());
  }

  /**
   * @template [T=any] The type that the body is expected to have. It is not checked.
   * @returns {T} The body as JSON, parsed once for all hooks; see {@link parse}.
   */
  json() {
    this.#parsed ??= parse(this.text());
    return this.#parsed;
  }
}

/**
 * Tells poller to repeat the request under the source's `retry`, after at least this long.
 * @param {number} seconds
 * @returns {Retry}
 */
export const retry = (seconds = 0) => ({ verdict: "retry", seconds });

/**
 * Tells poller that the watermark has expired, so that it goes back to `initial_watermark`.
 * @returns {Reset}
 */
export const reset = () => ({ verdict: "reset" });

/**
 * Tells poller to fail the poll, or the wait, for this reason.
 * @param {string} reason
 * @returns {Fail}
 */
export const fail = (reason) => ({ verdict: "fail", reason });

/**
 * Tells poller that the wait is not over, and to poll again after this long.
 * @param {number} seconds
 * @returns {Pending}
 */
export const pending = (seconds) => ({ verdict: "pending", seconds });
