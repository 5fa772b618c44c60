// Tests the hooks on sample.json, without building the module. `tsc` compiles them to dist/.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";

import { key, nextUrl, split, watermark } from "./dist/module.js";
import { Page } from "./dist/poller-sdk/index.js";

test("the sample has two items and a next page", () => {
  const page = new Page(readFileSync(new URL("sample.json", import.meta.url)));
  const items = split(page);
  assert.deepEqual(items.map(key), ["a", "b"]);
  assert.equal(watermark(items[1]), "2026-01-03T08:00:00Z");
  assert.equal(nextUrl(page), "/items?page=2");
});
