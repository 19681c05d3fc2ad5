// What needs a person. The daemon decides that; this only shows it.

import { exact, fill, h, sync } from "../dom.js";
import { count, number, why } from "../format.js";
import { onStatus } from "../status.js";
import { badge, dotted, when } from "../widgets.js";

// For each of the daemon's counts: its words, and where the rest of them are.
const GROUPS = {
  problem: [(n) => count(n, "problem")],
  approval: [(n) => `${number(n)} to approve or answer`, "#/approvals"],
  escalated: [(n) => `${number(n)} escalated`, "#/tasks?status=escalated"],
  failed: [(n) => `${number(n)} failed in the last 24 hours`, "#/tasks?status=failed"],
};
const CALM = " Nothing waits or is broken, and nothing has failed in the last 24 hours.";
const PAGES_OF_PROBLEMS = {
  settings: "#/agents",
  agent: "#/agents",
  server: "#/servers",
  trigger: "#/triggers",
  provider: "#/tasks?status=queued",
  cap: "#/tasks?status=queued",
  held: "#/tasks?status=queued",
};

export function needsCard(signal) {
  const [rows, summary] = [h("ul.rows"), h("small")];
  onStatus(signal, (status) => {
    const counts = Object.entries(status?.needs_you.counts ?? {}).filter(([, n]) => n);
    fill(summary, dotted(...counts.map(([group, n]) => GROUPS[group][0](n))));
    sync(rows, status ? rowsOf(status) : [{ unknown: true }], drawRow);
  });
  return h("section.card.needs", h("header", h("h2", "Needs you"), summary), rows);
}

function rowsOf({ needs_you: { total, counts, items }, isOld }) {
  if (!total) return [isOld ? { asking: true } : { calm: true }];
  return Object.entries(GROUPS).flatMap(([group, [, href]]) => {
    const listed = items.filter(({ kind }) => (kind === "question" ? "approval" : kind) === group);
    const left = counts[group] - listed.length;
    return left > 0 ? [...listed, { more: `And ${number(left)} more`, href }] : listed;
  });
}

function drawRow(row) {
  if (row.unknown) return h("li.verdict.bad", h("b", "There is no telling."), " The daemon does not give its status.");
  if (row.asking) return h("li.verdict.warn", h("b", "There is no telling yet."), " The daemon has not answered.");
  if (row.calm) return h("li.verdict.good", h("b", "Nothing needs you."), CALM);
  if (row.more) return h("li.more", h("a", { href: row.href }, row.more));
  const href = addressOf(row);
  const what = h("div.what", h(href ? "a.title" : "b", { href }, row.title), detailOf(row));
  return h("li.row.need", badge(row.kind), what, h("small.when", row.at && when(row.at)));
}

function addressOf({ approval_id, task_id, about, name }) {
  if (about === "instructions") return `#/instructions?${new URLSearchParams({ path: name })}`;
  if (approval_id) return `#/approvals/${approval_id}`;
  return task_id ? `#/tasks/${task_id}` : PAGES_OF_PROBLEMS[about];
}

function detailOf({ kind, detail, agent }) {
  if (kind === "problem") return h("small.whole", detail);
  if (kind === "approval") return h("small", dotted(agent, h("code", exact(detail))));
  return h("small", dotted(agent, kind === "escalated" ? why({ reason: detail }) : detail));
}
