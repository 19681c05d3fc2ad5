// The list of tasks, with its filters, search and paging. All of those live in the address.

import { get } from "../api.js";
import { exact, h, show, sync } from "../dom.js";
import { clockTime, count, firstLine, usd, why } from "../format.js";
import { poll, refresh } from "../polling.js";
import { code, dotted, empty, heading, statusBadge, when } from "../widgets.js";

const STATUSES = ["running", "queued", "waiting", "escalated", "failed", "cancelled", "done"];
const LINKED_FILTERS = ["thread", "key"]; // set by a link on a task's page, and only cleared here
const FILTERS = ["search", "status", "agent", "trigger", ...LINKED_FILTERS];

export const tasksPage = ({ query, signal }) => [
  heading("Tasks"),
  taskBrowser("History", "#/tasks", query, signal, 50),
];

export function taskBrowser(title, address, query, signal, limit) {
  const [rows, nothing] = [h("ul.rows.tasks"), h("div")];
  const cursors = () => query.get("page")?.split(".") ?? []; // one for each page turned, so that Newer can go back
  const newer = h("button", { onclick: () => turn(cursors().slice(0, -1)) }, "Newer");
  const older = h("button", { onclick: () => turn([...cursors(), older.value]) }, "Older");
  const pager = h("div.pager", { hidden: true }, newer, older);

  function change(values) {
    for (const [name, value] of Object.entries(values)) value ? query.set(name, value) : query.delete(name);
    if (signal.aborted) return;
    history.replaceState(history.state, "", query.size ? `${address}?${query}` : address);
    refresh();
  }

  function turn(pages) {
    newer.disabled = older.disabled = true;
    change({ page: pages.join(".") });
    rows.parentNode.scrollIntoView();
  }

  poll(signal, 4, async () => {
    const asked = String(query);
    const filters = Object.fromEntries(FILTERS.map((name) => [name, query.get(name)]));
    const page = await get("tasks", { ...filters, limit, cursor: cursors().at(-1) }, signal);
    if (asked !== String(query)) return;
    sync(rows, page.items, taskRow);
    show(nothing, !page.items.length && (asked ? "filtered" : "new"), drawNothing);
    Object.assign(older, { value: page.next, disabled: !page.next });
    newer.disabled = !cursors().length;
    pager.hidden = older.disabled && newer.disabled;
  });

  const controls = filterControls(query, signal, (name, value) => change({ [name]: value, page: "" }));
  return h("section.card", h("header", h("h2", title), controls), rows, nothing, pager);
}

function filterControls(query, signal, set) {
  let timer;
  const search = h("input", {
    type: "search",
    maxlength: 200,
    placeholder: "Search prompts and ids",
    "aria-label": "Search tasks",
    value: query.get("search"),
    oninput() {
      clearTimeout(timer);
      timer = setTimeout(() => set("search", search.value.replace(/\s/g, " ").trim()), 200);
    },
  });
  const choice = (name, all, known) => {
    const select = h("select", { "aria-label": `Filter by ${name}`, onchange: () => set(name, select.value) });
    const offer = (values) => {
      const offered = [...new Set(["", ...values, query.get(name) ?? ""])];
      sync(select, offered, (value) => h("option", { value }, value || all));
      Object.assign(select, { value: query.get(name) ?? "", hidden: offered.length < 2 });
    };
    offer(known ?? []);
    if (!known) poll(signal, 60, async () => offer((await get(`${name}s`, {}, signal)).items.map((one) => one.name)));
    return select;
  };
  const selects = [
    choice("status", "Any status", STATUSES),
    choice("agent", "Any agent"),
    choice("trigger", "Any trigger"),
  ];
  const chip = (name) => {
    const clear = ({ currentTarget }) => {
      currentTarget.remove();
      set(name, "");
    };
    return h("button.chip", { onclick: clear, title: "Clear this filter" }, `${name} ${query.get(name)} ×`);
  };
  const chips = LINKED_FILTERS.filter((name) => query.get(name)).map(chip);
  return h("div.filters", { role: "search" }, chips, search, selects);
}

function drawNothing(kind) {
  if (kind === "filtered")
    return empty("No task matches.", "Search looks for all of your words, in ids and the start of each prompt.");
  const submit = h("a", { href: "#/new" }, "Submit one here");
  return empty("No tasks yet.", submit, ", run ", h("code", 'treadle submit "…"'), ", or add a trigger.");
}

export function taskRow(task) {
  const source = task.parent ? "delegated" : task.trigger && `from ${task.trigger}`;
  const thread = task.thread && ["thread ", exact(task.thread)];
  const about = dotted(code(task.id.slice(0, 8)), task.agent, source, thread, ...standingOf(task));
  return h(
    "li.row",
    statusBadge(task),
    h("div.what", h("a.title", { href: `#/tasks/${task.id}` }, firstLine(task.prompt)), h("small", about)),
    h("small.steps", count(task.usage.steps, "step")),
    h("span.cost", usd(task.usage.usd), task.usage_estimated && h("small.estimated", "estimated")),
    h("small.when", when(task.created_at)),
  );
}

function standingOf(task) {
  return [
    task.verified && "verified",
    task.hold === "wait" ? `wakes ${clockTime(task.held_until)}` : why(task),
    task.parent && task.status === "escalated" ? "reported to its parent" : task.need?.text,
    task.unknown_writes.length > 0 && task.reason !== "outcome_unknown" && h("b.doubt", "a write may have run"),
    task.events_waiting > 0 && `${count(task.events_waiting, "event")} waiting`,
    task.files.length > 0 && count(task.files.length, "file"),
    task.fell_back_from && `fell back to ${task.model}`,
  ];
}
