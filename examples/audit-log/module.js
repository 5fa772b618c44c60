// Reads an audit log from a (time, id) position, since thousands of entries can share one
// second. The same pair is the watermark between polls and the cursor within one.

/** @import { Page } from "./poller-sdk/index.js" */
/** @typedef {{ id: number | bigint, time: string }} Entry */

/**
 * @param {Page} page
 * @returns {Entry[]}
 */
export const split = (page) => page.json().entries;

/** @param {Entry} entry */
export const key = (entry) => entry.id;

/**
 * The host compares a list part by part: by time, and among equal times by id.
 * @param {Entry} entry
 */
export const watermark = (entry) => [entry.time, entry.id];

/** @param {Page} page */
export function nextCursor(page) {
  const last = split(page).at(-1);
  const isFull = page.count >= page.json().limit;
  return last && isFull ? watermark(last) : null;
}
