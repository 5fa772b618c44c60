// The rules of a shop's order API: it pages by cursor, reports errors inside a 200, and lists test
// orders among the real ones.

import { fail, retry } from "./poller-sdk/index.js";

/** @import { Page } from "./poller-sdk/index.js" */
/** @typedef {{ id: number | bigint, updated: string, test?: boolean }} Order */

/** A listing can be of any size, since poller may then read it in slices. */
export const listPath = () => ["orders"];

/** @param {Page} page */
export function checkResponse(page) {
  const { error } = page.json();
  if (error === "throttled") return retry(1);
  return error ? fail(`the shop says: ${error}`) : null;
}

/** @param {Page} page */
export function split(page) {
  /** @type {Order[]} */
  const orders = page.json().orders;
  return orders.filter((order) => page.settings.include_tests || !order.test);
}

/** @param {Order} order */
export const key = (order) => order.id;

/** @param {Order} order */
export const watermark = (order) => order.updated;

/** @param {Page} page */
export const nextCursor = (page) => page.json().next;
