// JSON in which a number too long for a double keeps its digits.

/** A decimal that a double would round. It computes like a number and is written as it was read. */
export class LongDecimal extends Number {
  #text;

  /** @param {string} text */
  constructor(text) {
    super(text);
    this.#text = text;
  }

  toString() {
    return this.#text;
  }

  /** @returns {never} As with a BigInt, failing is better than rounding. */
  toJSON() {
    throw new TypeError("use the SDK's stringify for a LongDecimal");
  }
}

const MAY_BE_LONG = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;

/**
 * Like `JSON.parse`, but an integer past 2^53 is a BigInt and a longer decimal a LongDecimal.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const value = JSON.parse(text);
  if (!MAY_BE_LONG.test(text)) return value;
  // A second reading, with those numbers in quotes, has them in the same places.
  const quote = (/** @type {string} */ token) => (isLong(token) ? `"${token}"` : token);
  const quoted = text.replace(STRING_OR_NUMBER, quote);
  return quoted.length === text.length ? value : restore(value, JSON.parse(quoted));
}

/** @param {string} token */
function isLong(token) {
  if (token.startsWith('"') || !MAY_BE_LONG.test(token)) return false;
  const number = Number(token);
  return /[.eE]/.test(token) ? String(number) !== token : !Number.isSafeInteger(number);
}

/**
 * @param {any} value
 * @param {any} quoted
 * @returns {any}
 */
function restore(value, quoted) {
  if (typeof value === "number" && typeof quoted === "string") {
    return /[.eE]/.test(quoted) ? new LongDecimal(quoted) : BigInt(quoted);
  }
  if (typeof value === "object" && value !== null) {
    for (const name of Object.keys(value)) value[name] = restore(value[name], quoted[name]);
  }
  return value;
}

/**
 * Like `JSON.stringify`, and also takes a BigInt or a LongDecimal.
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  try {
    // It writes null for NaN and {} for a Map, so only a text with neither can be trusted.
    const text = JSON.stringify(value);
    if (text !== undefined && !text.includes("null") && !text.includes("{}")) return text;
  } catch {
    // A BigInt or a LongDecimal.
  }
  return write(value);
}

/**
 * @param {any} value
 * @returns {string}
 */
function write(value) {
  if (typeof value === "bigint" || value instanceof LongDecimal) return value.toString();
  // As null, either would end the paging or pass for "no watermark".
  if ((typeof value === "number" || value instanceof Date) && !Number.isFinite(Number(value))) {
    throw new TypeError(`${value} has no JSON form`);
  }
  if (value instanceof Map) return write(Object.fromEntries(value));
  if (Array.isArray(value) || value instanceof Set)
    return `[${Array.from(value, write).join(",")}]`;
  if (typeof value !== "object" || value === null || typeof value.toJSON === "function") {
    return JSON.stringify(value) ?? "null";
  }
  const members = Object.entries(value).filter(([, part]) => part !== undefined);
  return `{${members.map(([name, part]) => `${JSON.stringify(name)}:${write(part)}`).join(",")}}`;
}
