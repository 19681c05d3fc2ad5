// Saving a file. A model may have written it, so the browser is never let open it in this origin.

import { h } from "./dom.js";

export function save(name, data) {
  const href = URL.createObjectURL(new Blob([data], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
