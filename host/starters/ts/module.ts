// The hooks for an API that answers like sample.json.

import type { Page } from "./poller-sdk/index.js";

interface Item {
  id: string;
  updated: string;
}

interface Listing {
  items: Item[];
  next?: string;
}

export function split(page: Page): Item[] {
  return page.json<Listing>().items;
}

export function key(item: Item): string {
  return item.id;
}

export function watermark(item: Item): string {
  return item.updated;
}

export function nextUrl(page: Page): string | undefined {
  return page.json<Listing>().next;
}
