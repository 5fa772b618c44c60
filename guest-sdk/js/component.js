// Implements the WIT interfaces with the hooks of module.js. `poller build` starts from here.
//
// Each function in `interfaces` calls the author's hook with the Page, and converts the result to
// the form that jco gives the WIT type.

import { Page, parse, stringify } from "./index.js";
import { stringifyPlainly } from "./json.js";

/**
 * The `page` interface of poller:logic, as jco binds it.
 * @typedef {object} Host
 * @property {() => string} settings
 * @property {() => ResponseHead} response
 * @property {() => PollPosition} position
 * @property {() => Uint8Array} body
 * @property {() => string} text
 * @property {() => boolean} hasLongNumbers
 * @property {() => string | undefined} window
 */

/**
 * @typedef {object} ResponseHead
 * @property {string} url
 * @property {number} status
 * @property {boolean} success
 * @property {[string, string][]} headers
 * @property {[string, string][]} links
 * @property {string} format
 */

/**
 * @typedef {object} PollPosition
 * @property {string} [watermark]
 * @property {string} [cursor]
 * @property {string} [item]
 * @property {string} [outputs]
 * @property {bigint} number
 * @property {bigint} total
 * @property {string} now
 */

const MAX_MILLISECONDS = 2 ** 53;
/**
 * Matches a line of a stack trace, and captures the function's name and the line of the bundle.
 * The bundler adds an ending like `$1` to a name that is taken.
 */
const STACK_FRAME = /^(.*?)(?:\$\d+)?@.*poller-entry\.js:(\d+):\d+$/gm;

/** A hook's result that is JSON text already. */
class Written {
  /** @param {unknown} result */
  constructor(result) {
    this.text = stringify(rejectPromise(result));
  }

  /**
   * Makes `JSON.stringify` throw, since it would write the text as a string.
   * @returns {never}
   */
  toJSON() {
    throw new TypeError("this is written already");
  }
}

/**
 * Returns an implementation of every interface. `poller build` exports those that have a hook.
 * @param {Record<string, (...values: any[]) => any>} hooks The exports of module.js.
 * @param {Host} host
 */
export function interfaces(hooks, host) {
  /** @type {Page | undefined} */
  let cachedPage;
  /** @type {() => any[]} Returns a fresh copy of the items that `split` has given. */
  let ownItems = () => [];

  function page() {
    cachedPage ??= fetchPage(host);
    return cachedPage;
  }

  /** @param {string} name */
  function callHook(name) {
    return rejectPromise(hooks[name](page()));
  }

  /**
   * Returns the hook's result for each item, as JSON or as an error.
   * @param {string} name
   * @param {string[]} items
   */
  function mapItems(name, items) {
    return items.map((item) => {
      try {
        const result = hooks[name](parse(item), page());
        return { tag: "ok", val: stringify(rejectPromise(result)) };
      } catch (error) {
        return { tag: "err", val: formatError(error) };
      }
    });
  }

  function splitToArray() {
    const items = toItems(callHook("split"));
    const plainText = stringifyPlainly(items);
    const text = plainText ?? `[${items.map(stringify).join(",")}]`;
    ownItems = () => (plainText ? JSON.parse(text) : parse(text));
    return new TextEncoder().encode(text);
  }

  /**
   * Returns the hook's results for this instance's own items, as one array.
   * @param {string} name
   */
  function mapOwnItems(name) {
    const hook = hooks[name];
    const currentPage = page();
    /** @type {[number, string][]} */
    const errors = [];
    /** @type {(index: number, error: unknown) => null} */
    const noteError = (index, error) => {
      errors.push([index, formatError(error)]);
      return null;
    };
    const results = ownItems();
    for (let index = 0; index < results.length; index++) {
      try {
        const result = hook(results[index], currentPage);
        // The hook may change an object that it has returned when it gets the next item.
        results[index] = typeof result === "object" && result ? new Written(result) : result;
      } catch (error) {
        results[index] = noteError(index, error);
      }
    }
    const write = (/** @type {unknown} */ result, /** @type {number} */ index) => {
      try {
        return result instanceof Written ? result.text : stringify(result);
      } catch (error) {
        return stringify(noteError(index, error));
      }
    };
    const values = stringifyPlainly(results) ?? `[${results.map(write).join(",")}]`;
    return { values: new TextEncoder().encode(values), errors };
  }

  /** @param {string} format */
  function listPath(format) {
    return stringify(rejectPromise(hooks.listPath(parse(host.settings()), format)));
  }

  function checkSettings() {
    const settings = parse(host.settings());
    const result = rejectPromise(hooks.checkSettings(settings));
    // A hook may return its refusal, such as fail(reason), instead of throwing it.
    const isAccepted = result === undefined || result === null || result === true;
    if (!isAccepted) throw result.reason ?? result;
  }

  /** @param {bigint} count */
  function nextPage(count) {
    page().count = Number(count);
    if (hooks.nextCursor) return { tag: "cursor", val: stringify(callHook("nextCursor")) };
    return toNext(callHook("nextUrl"));
  }

  return {
    settingsCheck: { checkSettings: exported(checkSettings) },
    responseCheck: { checkResponse: exported(() => toVerdict(callHook("checkResponse"))) },
    terminalCondition: { checkProgress: exported(() => toProgress(callHook("until"))) },
    recordList: { listPath: exported(listPath) },
    split: { split: exported(() => toItems(callHook("split")).map(stringify)) },
    itemArrays: {
      split: exported(splitToArray),
      keys: exported(() => mapOwnItems("key")),
      watermarks: exported(() => mapOwnItems("watermark")),
    },
    idempotencyKey: { keys: exported((items) => mapItems("key", items)) },
    watermark: { watermarks: exported((items) => mapItems("watermark", items)) },
    comparison: { comparedParts: exported((items) => mapItems("compare", items)) },
    deletionCheck: { deletions: exported((items) => mapItems("deletedWhen", items)) },
    responseWatermark: {
      responseWatermark: exported(() => stringify(callHook("responseWatermark"))),
    },
    rowCount: { countRows: exported(() => toCounts(callHook("countRows"))) },
    paging: { nextPage: exported(nextPage) },
  };
}

/**
 * Returns the page that this instance is for. Its body is fetched when a hook reads it.
 * @param {Host} host
 */
function fetchPage(host) {
  const { headers, links, ...response } = host.response();
  const position = host.position();
  /** @type {any} */
  let parsedBody;
  return new Page("", {
    ...response,
    headers: Object.fromEntries(headers),
    links: Object.fromEntries(links),
    settings: parse(host.settings()),
    watermark: parse(position.watermark ?? "null"),
    cursor: parse(position.cursor ?? "null"),
    item: parse(position.item ?? "null"),
    outputs: parse(position.outputs ?? "null"),
    window: parse(host.window() ?? "null"),
    number: Number(position.number),
    total: Number(position.total),
    now: position.now,
    bytes: () => host.body(),
    text: () => host.text(),
    json: () => {
      // Looking for long numbers takes far longer here than it does in the host.
      parsedBody ??= (host.hasLongNumbers() ? parse : JSON.parse)(host.text());
      return parsedBody;
    },
  });
}

/**
 * Returns a hook's result, or throws if it is a promise. A promise would be written as `{}`, the
 * same for every item.
 * @param {any} result
 */
function rejectPromise(result) {
  if (result instanceof Promise) throw new TypeError("a hook cannot be async");
  return result;
}

/**
 * Wraps a function so that it throws only strings, which jco takes for the error of a WIT result.
 * @param {(...values: any[]) => unknown} implementation
 */
function exported(implementation) {
  return (/** @type {unknown[]} */ ...values) => {
    try {
      return implementation(...values);
    } catch (error) {
      throw formatError(error);
    }
  };
}

/**
 * Returns the exception's message, with its innermost location in the author's own files.
 * @param {unknown} error
 */
function formatError(error) {
  /** @type {string[]} bundle.js appends this table to the bundle. */
  const locations = Reflect.get(globalThis, "pollerLocations") ?? [];
  const stack = error instanceof Error ? (error.stack ?? "") : "";
  for (const [, name, line] of stack.matchAll(STACK_FRAME)) {
    const location = locations[Number(line) - 1];
    if (!location) continue;
    return name ? `${error} (${location} in ${name})` : `${error} (${location})`;
  }
  return `${error}`;
}

/** @param {number} seconds */
function toMilliseconds(seconds) {
  const milliseconds = Math.round(seconds * 1000);
  return BigInt(Math.min(Math.max(0, milliseconds), MAX_MILLISECONDS));
}

/** @param {any} result The result of `checkResponse`. */
function toVerdict(result) {
  if (result === undefined || result === null) return { tag: "accept" };
  if (result.verdict === "retry") return { tag: "retry", val: toMilliseconds(result.seconds) };
  if (result.verdict === "reset") return { tag: "reset" };
  if (result.verdict === "fail") return { tag: "fail", val: String(result.reason) };
  throw new TypeError(`expected nothing, retry(), reset() or fail(…), not ${stringify(result)}`);
}

/** @param {any} result The result of `until`. */
function toProgress(result) {
  if (result === true) return { tag: "done" };
  if (!result) return { tag: "pending", val: undefined };
  if (result.verdict === "pending") return { tag: "pending", val: toMilliseconds(result.seconds) };
  if (result.verdict === "fail") return { tag: "failed", val: String(result.reason) };
  throw new TypeError(`expected true, false, pending(…) or fail(…), not ${stringify(result)}`);
}

/** @param {any} items The result of `split`. */
function toItems(items) {
  if (typeof items !== "object" || !items?.[Symbol.iterator]) {
    const type = items === null ? "null" : typeof items;
    throw new TypeError(`expected an array of items, not ${type}`);
  }
  if (Array.isArray(items)) return items.map(rejectPromise);
  // A generator may change an item that it has given, so each is copied as it comes.
  return Array.from(items, (item) => parse(stringify(rejectPromise(item))));
}

/** @param {any} count The result of `countRows`. */
function toCounts(count) {
  if (Number.isSafeInteger(count) && count >= 0) return BigUint64Array.of(BigInt(count));
  throw new TypeError(`expected a count, not ${stringify(count)}`);
}

/** @param {unknown} url The result of `nextUrl`. */
function toNext(url) {
  if (url === undefined || url === null || url === false) return { tag: "end" };
  if (typeof url === "string" || url instanceof URL) return { tag: "url", val: String(url) };
  throw new TypeError(`expected a URL or null, not ${stringify(url)}`);
}
