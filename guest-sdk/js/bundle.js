// How `poller build` has jco bundle a module. The engine knows only the bundle's lines, so the
// bundle ends with a table of the file and line that each came from.

import { SourceMap } from "node:module";
import { basename, dirname } from "node:path";

/** @typedef {{code: string, map: import("node:module").SourceMapPayload}} Chunk */

/** @param {Chunk} chunk */
function addPlaces(chunk) {
  const map = new SourceMap(chunk.map);
  const code = chunk.code.replace(/\/\/# sourceMappingURL=data:.*\s*$/, "");
  const places = code.split("\n").map((text, line) => {
    const entry = map.findEntry(line, text.length);
    if (!("originalSource" in entry) || entry.generatedLine !== line) return "";
    const { originalSource: file, originalLine } = entry;
    const isOurs = basename(dirname(file)) === "poller-sdk" || file.includes("node_modules/");
    return isOurs ? "" : `${basename(file)}:${originalLine + 1}`;
  });
  chunk.code = `${code}\nglobalThis.pollerPlaces = ${JSON.stringify(places)};\n`;
}

export default {
  external: [/^poller:/],
  output: { sourcemap: "inline" },
  plugins: [
    {
      name: "poller-places",
      /**
       * @param {unknown} _
       * @param {Record<string, Chunk>} chunks
       */
      generateBundle: (_, chunks) => Object.values(chunks).forEach(addPlaces),
    },
  ],
};
