// The hooks for an API that answers like sample.json.

/** @import { Page } from "./poller-sdk/index.js" */

/** @typedef {{ id: string, updated: string }} Item */

/**
 * @param {Page} page
 * @returns {Item[]}
 */
export function split(page) {
  return page.json().items;
}

/** @param {Item} item */
export function key(item) {
  return item.id;
}

/** @param {Item} item */
export function watermark(item) {
  return item.updated;
}

/** @param {Page} page */
export function nextUrl(page) {
  return page.json().next;
}
