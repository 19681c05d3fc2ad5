// What a task changed in its clone. The daemon runs git for this, so it is asked only while the card is open.

import { get } from "../api.js";
import { diffView } from "../diff.js";
import { exact, fill, h, show } from "../dom.js";
import { save } from "../downloads.js";
import { Refusal } from "../errors.js";
import { count } from "../format.js";
import { poll, refresh } from "../polling.js";
import { badge, code, dotted, notice } from "../widgets.js";

const MAX_DRAWN_LINES = 5000;

export function changesCard(latest, signal) {
  const body = h("div.body", h("small", "Comparing…"));
  const element = h(
    "details.card.changes",
    { ontoggle: refresh, hidden: true },
    h("summary", "Changes in its clone"),
    body,
  );
  let seen = null;

  poll(signal, 5, async () => {
    const { id, events } = latest();
    if (!element.open) seen = null;
    if (!element.open || events === seen) return;
    try {
      show(body, await get(`tasks/${id}/diff`, {}, signal), (diff) => draw(id, diff));
    } catch (error) {
      if (!(error instanceof Refusal && error.status < 500)) throw error;
      fill(body, notice("warn", error.message));
    }
    seen = events;
  });

  return { element, update: ({ branch }) => (element.hidden = !branch) };
}

function draw(id, { base, branch, files, patch, truncated }) {
  const patches = patch.split(/^(?=diff --git )/m).filter(Boolean); // A line of a file always has a sign before it.
  const tooLong = patch.split("\n").length > MAX_DRAWN_LINES;
  const download = h("button", { onclick: () => save(`${id}.patch`, patch) }, "Download the patch");
  return h(
    "div.stack",
    h("small", dotted(`${count(files.length, "file")} changed`, code(branch), ["since ", code(base.slice(0, 10))])),
    files.length > 0 && h("ul.changed", files.map(drawFile)),
    truncated && notice("warn", "The patch is cut short. The clone itself has all of the changes."),
    tooLong ? notice("plain", "The patch is too long to show here.") : patches.map(diffView),
    patch && h("div.actions", download),
  );
}

function drawFile({ path, change, added, removed, note }) {
  const lines = added !== null && [h("span.good", `+${added}`), " ", h("span.bad", `−${removed}`)];
  return h("li", badge(change), code(exact(path)), h("small", dotted(lines, note)));
}
