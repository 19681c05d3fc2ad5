// A model's Markdown. The daemon parses it; only the elements listed here are built, and no image is among them.

import { request } from "./api.js";
import { fill, h } from "./dom.js";
import { Refusal } from "./errors.js";

const PLAIN = new Set("p ul li blockquote pre code em strong s hr br table thead tbody tr".split(" "));
const MAX_CHARACTERS = 50_000;
const BATCH_CHARACTERS = 100_000;
const queue = [];

export const looksLikeJson = (text) => /^\s*[[{]/.test(text) && /[\]}]$/.test(text.trimEnd());

/** Shows the text as it is at once, and rendered when the daemon has answered. JSON is data, and stays as it is. */
export function markdown(text) {
  const element = h("div.markdown.raw", text);
  const isProse = text.length <= MAX_CHARACTERS && !looksLikeJson(text);
  if (isProse && queue.push({ text, element }) === 1) queueMicrotask(flush);
  return element;
}

function flush() {
  while (queue.length) {
    let size = 0;
    const over = queue.findIndex(({ text }) => (size += text.length + 1) > BATCH_CHARACTERS);
    render(queue.splice(0, over < 0 ? queue.length : over));
  }
}

async function render(batch) {
  try {
    const body = JSON.stringify(batch.map(({ text }) => text.toWellFormed()));
    const trees = await (await request("markdown", { method: "POST", body })).json();
    batch.forEach(({ element }, n) => trees[n]?.length && fill(element, trees[n].map(build)).classList.remove("raw"));
  } catch (error) {
    if (!(error instanceof Refusal)) throw error; // Else the text is still there to read.
  }
}

function build(node) {
  if (typeof node === "string") return node;
  const { tag, attrs } = node;
  const children = node.children.map(build);
  if (tag === "a") return link(attrs.href, children);
  if (tag === "img") return ["[image: ", children, children.length > 0 && ", ", attrs.src, "]"];
  if (tag === "ol") return h("ol", { start: attrs.start }, children);
  if (tag === "th" || tag === "td") return h(tag, { style: { textAlign: attrs.style?.split(":")[1] } }, children);
  if (/^h[1-6]$/.test(tag)) return h("h3", children);
  return PLAIN.has(tag) ? h(tag, children) : children;
}

/** A link's words can lie, so its host stands beside them. */
function link(href, children) {
  if (!/^https?:\/\//i.test(href) || !URL.canParse(href)) return [children, ` (${href})`];
  const element = h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, children);
  return [element, element.textContent !== href && h("small", ` (${element.host})`)];
}
