// The hooks that no example has, each steered by the body. A test expects key on line 21.

import { fail, pending, reset } from "./poller-sdk/index.js";

export function checkSettings(settings) {
  if ("bad" in settings) throw new Error("a bad setting");
}

export const checkResponse = (page) => (page.status === 410 ? reset() : null);

export function until(page) {
  return { later: pending(0.25), never: fail("no luck"), done: true }[page.json().state];
}

export function split(page) {
  console.log("splitting", page.headers["x-note"], page.links.next, page.watermark, page.number);
  return page.window ? [page.window] : page.json().items;
}

export function key(item) {
  return item.id.inner;
}

export const responseWatermark = (page) => page.json().token;

export const countRows = (page) => page.json().rows;

export const compare = (item) => item.state;

export const deletedWhen = (item) => item.gone;
