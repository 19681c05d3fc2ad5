// A unified diff, in colour.

import { exact, h } from "./dom.js";

const TAGS = { "+": "ins", "-": "del", " ": "span" };

/** The lines before the first hunk name the file. After it, "--- x" is a deleted line like any other. */
export function diffView(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  const firstHunk = lines.findIndex((line) => line.startsWith("@@"));
  const tag = (line, n) => (firstHunk >= 0 && n > firstHunk && TAGS[line[0]]) || "small";
  const rows = lines.map((line, n) => h(tag(line, n), exact(line), "\n"));
  return h("pre.exact.diff", rows);
}
