// Which page an address shows, and going back to where one was on it.

import { $, fill, h } from "./dom.js";
import { agentsPage } from "./pages/agents.js";
import { approvalPage, approvalsPage } from "./pages/approvals.js";
import { instructionsPage } from "./pages/instructions.js";
import { notesPage } from "./pages/notes.js";
import { overviewPage } from "./pages/overview.js";
import { serversPage } from "./pages/servers.js";
import { submitPage } from "./pages/submit.js";
import { tasksPage } from "./pages/tasks.js";
import { triggersPage } from "./pages/triggers.js";
import { restoreScroll } from "./scroll.js";
import { signedOut } from "./session.js";
import { taskPage } from "./task/page.js";
import { empty, heading } from "./widgets.js";

const missingPage = () => [heading("Not found"), empty("There is no such page.", h("a", { href: "#/" }, "Overview"))];

// The address, the title, the link that is marked in the navigation, and the page.
// A page is a function of {id, query, signal} that gives its elements. `signal` fires when it is left.
const ROUTES = [
  [/^\/?$/, "Overview", "#/", overviewPage],
  [/^\/tasks\/?$/, "Tasks", "#/tasks", tasksPage],
  [/^\/tasks\/(\w+)\/?$/, "Task", "#/tasks", taskPage],
  [/^\/approvals\/?$/, "Approvals", "#/approvals", approvalsPage],
  [/^\/approvals\/(\w+)\/?$/, "Approval", "#/approvals", approvalPage],
  [/^\/servers\/?$/, "Servers", "#/servers", serversPage],
  [/^\/triggers\/?$/, "Triggers", "#/triggers", triggersPage],
  [/^\/agents\/?$/, "Agents", "#/agents", agentsPage],
  [/^\/notes\/?$/, "Notes", "#/agents", notesPage],
  [/^\/instructions\/?$/, "Instructions", "#/", instructionsPage],
  [/^\/new\/?$/, "New task", null, submitPage],
  [/^/, "Not found", null, missingPage],
];

let [visit, title, waiting] = [null, "", 0];

export function startRouter() {
  addEventListener("hashchange", route, { signal: signedOut });
  route();
}

export function countInTitle(count = waiting) {
  waiting = count;
  document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Treadle`;
}

function route(event) {
  const [, path, search] = location.hash.match(/^#?([^?]*)(.*)$/s);
  const [pattern, name, section, page] = ROUTES.find(([pattern]) => pattern.test(path));
  const id = path.match(pattern)[1];
  visit?.abort();
  visit = new AbortController();
  const [main, signal] = [$("main"), AbortSignal.any([visit.signal, signedOut])];
  title = id ? `${name} ${id.slice(0, 8)}` : name;
  countInTitle();
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  fill(main, page({ id, query: new URLSearchParams(search), signal }));
  restoreScroll(signal);
  (main.querySelector(".start-here") ?? (event && main))?.focus({ preventScroll: true });
}
