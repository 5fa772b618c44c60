// The rules of a shop's order API: it pages by cursor, reports errors inside a 200, and lists test
// orders among the real ones.

import { fail, retry, type Page, type Verdict } from "./poller-sdk/index.js";

interface Order {
  id: number | bigint;
  updated: string;
  test?: boolean;
}

interface Listing {
  orders: Order[];
  next?: string | null;
  error?: string;
}

/** A listing can be of any size, since poller may then read it in slices. */
export const listPath = (): string[] => ["orders"];

export function checkResponse(page: Page): Verdict {
  const { error } = page.json<Listing>();
  if (error === "throttled") return retry(1);
  return error ? fail(`the shop says: ${error}`) : null;
}

export function split(page: Page): Order[] {
  const { orders } = page.json<Listing>();
  return orders.filter((order) => page.settings.include_tests || !order.test);
}

export const key = (order: Order): Order["id"] => order.id;

export const watermark = (order: Order): string => order.updated;

export const nextCursor = (page: Page): Listing["next"] => page.json<Listing>().next;
