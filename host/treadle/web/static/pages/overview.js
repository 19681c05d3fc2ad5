// The morning after: what needs a person, what it cost, and what ran.

import { get } from "../api.js";
import { h, sync } from "../dom.js";
import { poll } from "../polling.js";
import { card, link } from "../widgets.js";
import { needsCard } from "./needs.js";
import { spendCards } from "./spend.js";
import { taskBrowser, taskRow } from "./tasks.js";

export function overviewPage({ query, signal }) {
  return [
    h("h1.offscreen", "Overview"),
    needsCard(signal),
    spendCards(signal),
    runningCard(signal),
    taskBrowser("Recent tasks", "#/", query, signal, 15),
  ];
}

function runningCard(signal) {
  const rows = h("ul.rows");
  const more = h("p.body.more", link("tasks", { status: "running" }, "And more"));
  const element = card("Running now", rows, more);
  element.hidden = true;
  poll(signal, 4, async () => {
    const { items, next } = await get("tasks", { status: "running", limit: 8 }, signal);
    sync(rows, items, taskRow);
    [element.hidden, more.hidden] = [!items.length, !next];
  });
  return element;
}
