// A call's arguments: all of them, or the gist in a line.

import { exact, h } from "../dom.js";
import { firstLine } from "../format.js";

export function argumentList(values) {
  const rows = Object.entries(values).map(([name, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
    return [h("dt", exact(name)), h("dd", h("pre.exact", exact(text)))];
  });
  return rows.length ? h("dl.arguments", rows) : h("small", "No arguments.");
}

export function gist(values = {}) {
  const main = values.command ?? values.url ?? values.pattern ?? values.path ?? values.prompt ?? values.question;
  const words = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  return firstLine(main === undefined ? Object.values(values).map(words).join(", ") : words(main));
}
