// What agents have kept with `remember`: reading it, and for an admin, editing, adding and deleting.

import { get, post } from "../api.js";
import { exact, h, show, sync, syncByKey } from "../dom.js";
import { Draft } from "../drafts.js";
import { field, form } from "../forms.js";
import { poll, refresh } from "../polling.js";
import { can } from "../session.js";
import { badge, dotted, empty, heading, taskLink, when } from "../widgets.js";
import { itemCard } from "./items.js";

const PAGE = 50;

const keyOf = ({ agent, name }) => `${agent} ${name}`;

export function notesPage({ query, signal }) {
  const agent = query.get("agent");
  const [list, nothing, adding] = [h("div.stack"), h("div"), addCard(agent)];
  const editors = () => [...list.querySelectorAll("details[open]")];
  const isBeingEdited = (note) => editors().some(({ dataset }) => dataset.note === keyOf(note));
  let [limit, listed] = [PAGE, []];
  const more = h("button", { hidden: true }, "Show more");
  more.onclick = () => {
    limit = Math.min(limit + PAGE, 1000);
    refresh();
  };
  poll(signal, 5, async () => {
    const [page, agents] = await Promise.all([get("memory", { agent, limit }, signal), get("agents", {}, signal)]);
    const gone = listed.filter((note) => isBeingEdited(note) && !page.items.some((one) => keyOf(one) === keyOf(note)));
    listed = [...page.items, ...gone.map((note) => ({ ...note, isGone: true }))];
    syncByKey(list, listed, keyOf, noteCard);
    show(nothing, !page.items.length, drawNothing);
    more.hidden = !page.next;
    adding.offer(agents.items.filter(({ memory }) => memory).map(({ name }) => name));
  });
  const title = heading(agent ? `Notes of ${agent}` : "Notes", agent && h("a", { href: "#/notes" }, "All notes"));
  return h("div.narrow.stack", title, adding.element, list, more, nothing);
}

function drawNothing() {
  return h(
    "div.card",
    empty("No notes.", "An agent with memory = true keeps them, and its later tasks are shown them."),
  );
}

function noteCard({ agent, name }) {
  const text = h("textarea", { name: "text", rows: 4, required: true });
  const draft = new Draft(`note ${agent} ${name}`, [text]);
  const remove = h("button.danger", { formnovalidate: true }, "Delete");
  let stored = "";

  async function send(button) {
    if (button === remove && !confirm(`Delete the note "${name}"? This cannot be undone.`)) return;
    const sent = button === remove ? "" : text.value;
    await post("memory", { agent, name, text: sent });
    if (sent && text.value !== sent) return; // More was typed meanwhile.
    draft.clear();
    [text.value, stored, editor.open] = [sent, sent, false];
  }

  const fields = form(send, field("Text", text), h("div.actions", h("button.primary", "Save"), remove));
  const editor = h("details", { hidden: !can("administer") }, h("summary", "Edit"), h("div.folded", fields));
  [editor.open, editor.dataset.note] = [Boolean(text.value), keyOf({ agent, name })];
  const card = itemCard(
    exact(name),
    { marks, aside, summary: (note) => h("p.prose", exact(note.text)) },
    editor,
  );

  function update(note) {
    card.update(note);
    if (text.value === stored && note.text !== stored) text.value = note.text; // Else it is being edited.
    stored = note.text;
  }

  return { element: card.element, update };
}

const marks = ({ isGone }) => isGone && badge("no longer listed", "warn");

function aside({ agent, task_id, by, updated_at }) {
  return dotted(agent, task_id ? ["by task ", taskLink(task_id)] : `by ${by}`, when(updated_at));
}

function addCard(wanted) {
  const [agent, chosen] = [h("select"), h("input", { type: "hidden", name: "agent" })];
  const name = h("input", { name: "name", required: true });
  const text = h("textarea", { name: "text", rows: 3, required: true });
  const draft = new Draft(`new note ${wanted}`, [chosen, name, text]);
  agent.oninput = name.oninput = text.oninput = () => {
    chosen.value = agent.value; // The list is empty when the draft is read, so it cannot keep this itself.
    draft.changed();
  };

  async function add() {
    await draft.send("memory", { agent: agent.value, name: name.value, text: text.value });
    element.open = Boolean(text.value);
  }

  const fields = form(
    add,
    h("div.limits.pair", field("Agent", agent), field("Name", name, "It replaces a note of the same name.")),
    field("Text", text),
    h("div.actions", h("button.primary", "Add note")),
  );
  const element = h("details.card", { hidden: true }, h("summary", "Add a note"), h("div.body", fields));
  element.open = Boolean(name.value || text.value);

  function offer(names) {
    sync(agent, names, (value) => h("option", { value, selected: value === (chosen.value || wanted) }, value));
    element.hidden = !(can("administer") && names.length);
  }

  return { element, offer };
}
