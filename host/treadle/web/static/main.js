// The frame around the pages: routing, the count of approvals, the theme and the keyboard.

import { get, poll, signOut } from "./api.js";
import { approvalsPage } from "./approvals.js";
import { fill, h } from "./dom.js";
import { overviewPage } from "./overview.js";
import { agentsPage, serversPage, triggersPage } from "./setup.js";
import { submitPage } from "./submit.js";
import { taskPage } from "./task.js";
import { tasksPage } from "./tasks.js";
import { empty, heading } from "./widgets.js";

const missingPage = () => [heading("Not found"), empty("There is no such page.", h("a", { href: "#/" }, "Overview"))];

// A page is a function of {id, query, signal} that gives its elements. `signal` fires when it is left.
const ROUTES = [
  [/^\/?$/, "Overview", overviewPage],
  [/^\/tasks\/?$/, "Tasks", tasksPage],
  [/^\/tasks\/(\w+)\/?$/, "Task", taskPage],
  [/^\/approvals(?:\/\w*)?$/, "Approvals", approvalsPage],
  [/^\/servers\/?$/, "Servers", serversPage],
  [/^\/triggers\/?$/, "Triggers", triggersPage],
  [/^\/agents\/?$/, "Agents", agentsPage],
  [/^\/new\/?$/, "New task", submitPage],
  [/^/, "Not found", missingPage],
];

const $ = (selector) => document.querySelector(selector);
const main = $("main");
let [visit, title, waiting] = [null, "", 0];

function route(event) {
  const [path, search] = location.hash.slice(1).split("?");
  const [pattern, name, page] = ROUTES.find(([pattern]) => pattern.test(path));
  const id = path.match(pattern)[1];
  visit?.abort();
  visit = new AbortController();
  title = id ? `${name} ${id.slice(0, 8)}` : name;
  entitle();
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#/${path.split("/")[1] ?? ""}` ? "page" : null;
  }
  fill(main, page({ id, query: new URLSearchParams(search), signal: visit.signal }));
  if (event) scrollTo(0, 0);
  (main.querySelector(".start-here") ?? (event && main))?.focus({ preventScroll: true });
}

function entitle() {
  document.title = `${waiting ? `(${waiting}) ` : ""}${title} · Treadle`;
}

async function watchStatus() {
  const status = await get("status");
  waiting = status.tasks.waiting;
  fill($("#waiting"), waiting).hidden = !waiting;
  fill($("#about"), `Treadle ${status.version}`, status.draining && " · shutting down");
  entitle();
}

let leading = false; // "g" was the last key

function onKey(event) {
  const { key, target } = event;
  if (key === "Enter" && (event.ctrlKey || event.metaKey)) return target.closest("textarea")?.form.requestSubmit();
  const typing = target.closest("input, textarea, select, dialog");
  if (typing || event.ctrlKey || event.metaKey || event.altKey || !$("#shortcuts").checked) return;
  const place = leading && [...document.querySelectorAll("nav a")].find((link) => link.dataset.key === key);
  leading = key === "g";
  if (place) place.click();
  else if (key === "n") location.hash = "#/new";
  else if (key === "?") $("#keys").showModal();
  else if (key === "/" && $("[type=search]")) $("[type=search]").focus();
  else if (key === "j" || key === "k") move(key === "j" ? 1 : -1);
  else return;
  event.preventDefault();
}

function move(by) {
  const rows = [...main.querySelectorAll("a.title, summary")].filter((row) => row.checkVisibility());
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = $("#theme").value = theme;
  localStorage.setItem("treadle-theme", theme);
}

setTheme(localStorage.getItem("treadle-theme") ?? "");
$("#theme").onchange = ({ target }) => setTheme(target.value);
$("#shortcuts").checked = localStorage.getItem("treadle-shortcuts") !== "false";
$("#shortcuts").onchange = ({ target }) => localStorage.setItem("treadle-shortcuts", target.checked);
$("#help").onclick = () => $("#keys").showModal();
$("#skip").onclick = () => main.focus();
$("#logout").onclick = signOut;
addEventListener("keydown", onKey);
addEventListener("hashchange", route);
route();
poll(new AbortController().signal, 4, watchStatus);
