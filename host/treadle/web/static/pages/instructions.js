// The instructions that tasks pass over in one workspace.

import { h, show } from "../dom.js";
import { instructionsCard } from "../instructions.js";
import { poll } from "../polling.js";
import { empty, heading } from "../widgets.js";

export function instructionsPage({ query, signal }) {
  const [card, nothing] = [instructionsCard(signal), h("div")];
  const path = query.get("path");
  poll(signal, 10, async () => {
    if (path) await card.look(path);
    show(nothing, card.element.hidden, drawNothing);
  });
  return h("div.narrow.stack", heading("Instructions"), card.element, nothing);
}

function drawNothing() {
  const advice = ["The ", h("a", { href: "#/" }, "overview"), " lists each workspace in which something does."];
  return h("div.card", empty("Nothing here waits to be accepted.", advice));
}
