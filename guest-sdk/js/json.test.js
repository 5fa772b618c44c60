// Tests that `parse` and `stringify` lose nothing.

import assert from "node:assert/strict";
import test from "node:test";

import { parse, stringify } from "./json.js";

test("long numbers come out as they went in", () => {
  const text =
    '{"a":[9007199254740993,0.12345678901234567891,1e999,null,{}],"toJSON":"12345678901234567890"}';
  assert.equal(stringify(parse(text)), text);
});

test("what JSON cannot hold is refused or converted, never null", () => {
  for (const value of [NaN, [Infinity], { at: new Date("soon") }]) {
    assert.throws(() => stringify(value), TypeError);
  }
  assert.equal(
    stringify({ tags: new Set([1]), by: new Map([["a", 1]]) }),
    '{"tags":[1],"by":{"a":1}}',
  );
});
