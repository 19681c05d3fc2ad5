// What a task is: its heading with the Cancel button, its whole prompt, and its details.

import { post } from "../api.js";
import { exact, fill, h, show } from "../dom.js";
import { count, firstLine, hasEnded, isTrial, why } from "../format.js";
import { form } from "../forms.js";
import { load } from "../polling.js";
import { canSteer } from "../session.js";
import { card, code, dotted, due, facts, link, notice, statusBadge, taskLink, when } from "../widgets.js";
import { read } from "./journal.js";

const PROMPT_PREVIEW = 500;
const CANCEL = ["Cancel task", "Cancel this task? Whatever it is doing is cut short. You can resume it later."];
const CLOSE_THREAD = ["Close thread", "Close this thread? Its next event will start a new task."];

export function headOf({ id, prompt }) {
  const [line, button] = [h("div"), h("button.danger")];
  let [status, question] = [null, ""];
  const cancel = form(() => confirm(question) && post(`tasks/${id}/cancel`), button);

  function update(task) {
    const { usage, events, updated_at, ...steady } = task;
    show(line, steady, drawStanding);
    if (task.status === status) return;
    const words = cancelWords(task);
    [status, button.textContent, question] = [task.status, ...(words ?? ["", ""])];
    cancel.hidden = !words;
    cancel.reset(); // A refusal was about the status before.
  }

  return { element: h("header.heading", h("div", h("h1", firstLine(prompt)), line), cancel), update };
}

/** Null where there is nothing to cancel. */
function cancelWords(task) {
  if (!canSteer(task) || task.status === "cancelled") return null;
  if (!hasEnded(task)) return CANCEL;
  if (task.parent || isTrial(task)) return null;
  return task.status === "escalated" ? CANCEL : task.thread ? CLOSE_THREAD : null;
}

function drawStanding(task) {
  const { agent, trigger, parent, held_until: until, events_waiting: inLine, need } = task;
  const queued = task.status === "queued";
  const words = dotted(
    agent,
    parent ? ["for task ", taskLink(parent)] : trigger && `from ${trigger}`,
    when(task.created_at),
    queued && task.hold !== "wait" && why(task),
    queued && until && [task.hold === "wait" ? "wakes " : "tries again ", due(until)],
    inLine > 0 && `${count(inLine, "event")} waiting`,
  );
  const state = h("span", { role: "status" }, statusBadge(task));
  return h("div.stack", h("p.standfirst", state, " ", words), queued && need && notice("warn.need", need.text));
}

export function promptCard({ id, prompt }, signal) {
  const text = h("p.prompt", { tabindex: 0 }, prompt);
  const element = card("Prompt", h("div.body", text));
  element.hidden = prompt.trim() === firstLine(prompt); // The heading says it all.
  if (prompt.length >= PROMPT_PREVIEW) load(signal, async () => fill(text, (await read(id, 0, 1, signal))[0].prompt));
  return { element };
}

export function detailsCard() {
  const body = h("div.body");
  const update = ({ usage, events, result, ...task }) => show(body, task, drawDetails);
  return { element: card("Details", body), update };
}

function drawDetails(task) {
  const filter = (name) => task[name] && link("tasks", { [name]: task[name] }, exact(task[name]));
  return facts([
    ["Id", code(task.id)],
    ["Model", task.model],
    ["Fell back from", task.fell_back_from],
    ["Thread", filter("thread")],
    ["Key", filter("key")],
    ["Submitted by", task.submitted_by],
    ["Workspace", code(task.workspace)],
    ["Branch", code(task.branch)],
    ["Metadata", Object.keys(task.metadata).length > 0 && code(exact(JSON.stringify(task.metadata)))],
    ["Created", new Date(task.created_at).toLocaleString()],
    ["Updated", new Date(task.updated_at).toLocaleString()],
  ]);
}
