// Reads and writes JSON in which a number too long for a double keeps its digits. `parse` makes a
// BigInt or a LongDecimal of such a number, and `stringify` writes it as it was read.

/** A decimal that a double would round. It computes like a number and is written as it was read. */
export class LongDecimal extends Number {
  #text;

  /** @param {string} text */
  constructor(text) {
    super(text);
    this.#text = text;
  }

  /** @returns {string} The decimal as it was read. */
  toString() {
    return this.#text;
  }

  /**
   * Makes `JSON.stringify` throw, as it does for a BigInt, since failing is better than rounding.
   * @returns {never}
   */
  toJSON() {
    throw new TypeError("use the SDK's stringify for a LongDecimal");
  }
}

/** Matches sixteen digits or an exponent of three. A double holds every number that has neither. */
const MAY_BE_LONG = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;
/** Matches strings too, so that the digits inside one are not taken for a number. */
const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const FRACTION_OR_EXPONENT = /[.eE]/;

/**
 * Parses JSON like `JSON.parse`, except that an integer past 2^53 becomes a BigInt, and a decimal
 * that a double would round becomes a LongDecimal.
 * @param {string} text
 * @returns {any}
 */
export function parse(text) {
  const value = JSON.parse(text);
  if (!MAY_BE_LONG.test(text)) return value;
  // Parsed again with the long numbers in quotes, the text gives their digits in the same places.
  const quoted = text.replace(STRING_OR_NUMBER, quoteIfLong);
  if (quoted.length === text.length) return value;
  return restoreLongNumbers(value, JSON.parse(quoted));
}

/** @param {string} token A JSON string or number. */
function quoteIfLong(token) {
  return isLongNumber(token) ? `"${token}"` : token;
}

/**
 * Returns whether the token is a number that a double would not give back as it is written.
 * @param {string} token
 */
function isLongNumber(token) {
  if (token.startsWith('"') || !MAY_BE_LONG.test(token)) return false;
  const number = Number(token);
  if (FRACTION_OR_EXPONENT.test(token)) return String(number) !== token;
  return !Number.isSafeInteger(number);
}

/**
 * Returns `value` with an exact number wherever `quoted` has a string in place of its number.
 * Arrays and objects are changed in place.
 * @param {any} value
 * @param {any} quoted
 * @returns {any}
 */
function restoreLongNumbers(value, quoted) {
  if (typeof value === "number" && typeof quoted === "string") {
    return FRACTION_OR_EXPONENT.test(quoted) ? new LongDecimal(quoted) : BigInt(quoted);
  }
  if (typeof value === "object" && value !== null) {
    for (const name of Object.keys(value)) {
      value[name] = restoreLongNumbers(value[name], quoted[name]);
    }
  }
  return value;
}

/**
 * Returns the value as JSON, like `JSON.stringify`. The value may also contain a BigInt or a
 * LongDecimal.
 * @param {unknown} value
 * @returns {string}
 */
export function stringify(value) {
  try {
    // JSON.stringify is faster, but it writes null for NaN and {} for a Map. So only a text with
    // neither can be trusted.
    const text = JSON.stringify(value);
    if (text !== undefined && !text.includes("null") && !text.includes("{}")) return text;
  } catch {
    // The value contains a BigInt or a LongDecimal.
  }
  return stringifyExactly(value);
}

/**
 * Returns the values as a JSON array, or undefined if any of them needs the care of `stringify`.
 * `JSON.parse` gives such an array back without a loss.
 * @param {unknown[]} values
 * @returns {string | undefined}
 */
export function stringifyPlainly(values) {
  try {
    const text = JSON.stringify(values);
    const isDoubtful = text.includes("null") || text.includes("{}");
    return !isDoubtful || isPlain(values) ? text : undefined;
  } catch {
    // A value contains a BigInt or a LongDecimal.
    return undefined;
  }
}

/**
 * Returns whether a value consists only of what `JSON.parse` makes.
 * @param {any} value
 * @returns {boolean}
 */
function isPlain(value) {
  if (typeof value === "number") return Number.isFinite(value);
  if (typeof value !== "object") return typeof value === "string" || typeof value === "boolean";
  if (value === null) return true;
  const isObject = Object.getPrototypeOf(value) === Object.prototype;
  if (!isObject && !Array.isArray(value)) return false;
  for (const part of isObject ? Object.values(value) : value) {
    if (typeof part !== "string" && !isPlain(part)) return false;
  }
  return true;
}

/**
 * Returns the value as JSON, or throws if that would lose a part of it.
 * @param {any} value
 * @returns {string}
 */
function stringifyExactly(value) {
  if (typeof value === "bigint" || value instanceof LongDecimal) return value.toString();
  // As null, NaN or an invalid date would end the paging, or pass for "no watermark".
  const isNumeric = typeof value === "number" || value instanceof Date;
  if (isNumeric && !Number.isFinite(Number(value))) {
    throw new TypeError(`${value} has no JSON form`);
  }
  if (value instanceof Map) return stringifyExactly(Object.fromEntries(value));
  if (Array.isArray(value) || value instanceof Set) {
    const elements = Array.from(value, stringifyExactly);
    return `[${elements.join(",")}]`;
  }
  if (typeof value !== "object" || value === null || typeof value.toJSON === "function") {
    return JSON.stringify(value) ?? "null";
  }
  const members = Object.entries(value)
    .filter(([, part]) => part !== undefined)
    .map(([name, part]) => `${JSON.stringify(name)}:${stringifyExactly(part)}`);
  return `{${members.join(",")}}`;
}
