// The config with which `poller build` has jco bundle a module.
//
// A stack trace names only lines of the bundle. So a plugin appends `pollerLocations` to it: a
// table of the file and line that each line came from. component.js uses it in error messages.

import { SourceMap } from "node:module";
import { basename, dirname } from "node:path";

/** @typedef {{code: string, map: import("node:module").SourceMapPayload}} Chunk */

const INLINE_SOURCE_MAP = /\/\/# sourceMappingURL=data:.*\s*$/;

/**
 * Returns where a line of the bundle came from, like "module.js:7", or "" if the author did not
 * write it.
 * @param {SourceMap} map
 * @param {number} line The line's index, from 0.
 * @param {string} text The line's text.
 */
function originalLocation(map, line, text) {
  const entry = map.findEntry(line, text.length);
  if (!("originalSource" in entry) || entry.generatedLine !== line) return "";
  const file = entry.originalSource;
  const isLibrary = basename(dirname(file)) === "poller-sdk" || file.includes("node_modules/");
  return isLibrary ? "" : `${basename(file)}:${entry.originalLine + 1}`;
}

/**
 * Replaces the source map at the end of the chunk with the table of locations.
 * @param {Chunk} chunk
 */
function appendLocations(chunk) {
  const map = new SourceMap(chunk.map);
  const code = chunk.code.replace(INLINE_SOURCE_MAP, "");
  const locations = code.split("\n").map((text, line) => originalLocation(map, line, text));
  chunk.code = `${code}\nglobalThis.pollerLocations = ${JSON.stringify(locations)};\n`;
}

export default {
  external: [/^poller:/],
  // Otherwise a comment with its path, on the builder's machine, stands before each file's code.
  experimental: { attachDebugInfo: "none" },
  output: { sourcemap: "inline" },
  plugins: [
    {
      name: "poller-locations",
      /**
       * @param {unknown} _
       * @param {Record<string, Chunk>} chunks
       */
      generateBundle(_, chunks) {
        for (const chunk of Object.values(chunks)) appendLocations(chunk);
      },
    },
  ],
};
