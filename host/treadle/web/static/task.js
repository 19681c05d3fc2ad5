// One task: how it stands, what it needs, what it did and what that cost.

import { get, poll, post } from "./api.js";
import { approvalCard } from "./approvals.js";
import { costCards } from "./costs.js";
import { exact, fill, h, show, sync } from "./dom.js";
import { firstLine, hasEnded, why } from "./format.js";
import { journalCard, read } from "./journal.js";
import { markdown } from "./markdown.js";
import { taskRow } from "./tasks.js";
import { badge, budgetFields, card, dotted, empty, facts, field, form, heading, taskLink, when } from "./widgets.js";

const PROMPT_PREVIEW = 500;

export function taskPage({ id, signal }) {
  const page = h("div.stack");
  let task, update;
  poll(signal, 1.5, async () => {
    try {
      task = await get(`tasks/${task?.id ?? id}`, {}, signal);
    } catch (error) {
      if (![400, 404].includes(error.status)) throw error;
      return show(page, error.message, (text) =>
        h("div", heading("No such task"), empty("It may have been pruned.", text)),
      );
    }
    update ??= layOut(page, () => task, signal);
    await update(task);
  });
  return page;
}

function layOut(page, latest, signal) {
  const [head, approvals, outcome, next, about] = ["div", "div.stack", "div", "div", "div.body"].map((tag) => h(tag));
  const [doubts, network] = [h("div"), h("div")];
  const [cancel, children, costs] = [cancelForm(latest().id), h("ul.rows"), costCards(latest, signal)];
  const childCard = card("Delegated tasks", children);
  const journal = journalCard(latest, signal, costs.start);
  const left = [approvals, doubts, outcome, network, next, promptCard(latest(), signal), childCard, journal];
  fill(
    page,
    h("header.heading", head, cancel),
    h("div.columns", h("div.stack", left), h("div.stack", costs.elements, card("Details", about))),
  );
  childCard.hidden = true;
  const message = h("textarea", { rows: 2 }); // What is typed stays when the task's status changes the form.
  let [seen, busyChildren] = [0, false];

  return async (task) => {
    const { id, status, reason, verified, need, resume_hint: hint } = task;
    const result = hint ? task.result.slice(0, -hint.length) : task.result; // The form below it does what that says.
    const stage = hasEnded(task) ? status : "active";
    show(head, { ...task, usage: null, events: null, updated_at: null }, drawHead);
    show(outcome, (result || status === "failed") && { status, reason, result, verified, need }, drawOutcome);
    show(next, !(task.parent && stage !== "active") && [stage, stage !== "active" && task.events], () =>
      goOn(task, message),
    );
    show(doubts, task.unknown_writes.length > 0 && task.unknown_writes, drawUnknownWrites);
    show(network, task.network, drawNetwork);
    show(about, task, drawDetails);
    cancel.hidden = stage !== "active" && stage !== "escalated";
    page.classList.toggle("waiting", status === "waiting");
    costs.update();
    if (task.events === seen && !busyChildren) return;
    const [asked, delegated] = await Promise.all([
      get("approvals", { task: id }, signal),
      get("tasks", { parent: id, limit: 200 }, signal),
    ]);
    // A card that moves up is drawn afresh, so that a double tap finds its button not yet armed.
    sync(approvals, [...asked.items.entries()], ([, approval]) => approvalCard(approval).element);
    sync(children, delegated.items.toReversed(), taskRow);
    childCard.hidden = !delegated.items.length;
    [seen, busyChildren] = [task.events, delegated.items.some((child) => !hasEnded(child))];
  };
}

function drawHead(task) {
  const held =
    task.status === "queued" && dotted(why(task), task.held_until && ["tries again ", when(task.held_until)]);
  const line = dotted(task.agent, task.trigger && `from ${task.trigger}`, when(task.created_at), held?.length && held);
  const state = h("span", { role: "status" }, badge(task.status));
  return h("div", h("h1", firstLine(task.prompt)), h("p.standfirst", state, " ", line), held && needNote(task));
}

const needNote = ({ need }) => need && h("p.notice.warn.need", need.text);

function drawOutcome(task) {
  const title = { done: "Result", escalated: why(task), failed: "Why it failed" }[task.status] ?? "Cancelled";
  const cause = task.status === "failed" && h("p.notice.bad", task.reason);
  return h(
    "section.card.outcome",
    h("header", h("h2", title), task.verified && badge("verified")),
    h("div.body.stack", cause, needNote(task), task.result && markdown(task.result)),
  );
}

function drawUnknownWrites(writes) {
  const row = (write) =>
    h("p.notice.warn", h("code", exact(`${write.tool} ${write.arguments}`.trim())), ` may have run (${write.why})`);
  return card("May have run", h("div.body.stack", writes.map(row)));
}

function drawNetwork({ reached, refused, writes }) {
  const refusal = ({ host, reason, line }) =>
    h(
      "p.notice.warn",
      ["Refused ", h("code", exact(host)), ": ", exact(reason), "."],
      line && [" To allow it, set this under [sandbox]: ", h("code", exact(line))],
    );
  const use = facts([
    ["Reached", reached.length > 0 && h("code", exact(reached.join(", ")))],
    ["Writes", writes > 0 && `${writes} with credentials`],
  ]);
  return card("Network", h("div.body.stack", use, refused.map(refusal)));
}

function promptCard({ id, prompt }, signal) {
  const text = h("p.prompt", { tabindex: 0 }, prompt);
  const element = card("Prompt", h("div.body", text));
  element.hidden = prompt.trim() === firstLine(prompt) && prompt.length < 90; // The heading says it all.
  if (prompt.length >= PROMPT_PREVIEW) {
    const loading = new AbortController();
    signal.addEventListener("abort", () => loading.abort());
    poll(loading.signal, 5, async () => {
      fill(text, (await read(id, 0, 1, signal))[0].prompt);
      loading.abort();
    });
  }
  return element;
}

function drawDetails(task) {
  return facts([
    ["Id", h("code", task.id)],
    ["Model", task.model],
    ["Fell back from", task.fell_back_from],
    ["Parent", task.parent && taskLink(task.parent)],
    ["Workspace", h("code", task.workspace)],
    ["Created", new Date(task.created_at).toLocaleString()],
    ["Updated", new Date(task.updated_at).toLocaleString()],
  ]);
}

/** To suggest for a task that ran out: twice what it had, and at least what its next step needs. */
function newTotals({ budget, reason, need }) {
  const doubled = (limit) => (limit === "usd" ? budget.usd * 2 || 1 : Math.ceil(budget[limit] * 2));
  const needed = Object.entries({ [reason]: 0, ...need?.totals });
  return Object.fromEntries(needed.map(([limit, total]) => [limit, Math.max(doubled(limit), total)]));
}

function cancelForm(id) {
  const question = "Cancel this task? Whatever it is doing is cut short. You can resume it later.";
  return form(() => confirm(question) && post(`tasks/${id}/cancel`), h("button.danger", "Cancel task"));
}

/** A follow-up to a task that is done, a resumption of one that stopped short, or a word to one that is under way. */
function goOn(task, message) {
  const [done, active] = [task.status === "done", !hasEnded(task)];
  const spent = task.status === "escalated" && Object.hasOwn(task.budget, task.reason) && task.reason;
  const budget = budgetFields(spent ? newTotals(task) : {});
  budget.hint(task.budget);
  message.required = done;
  const inDoubt = task.reason === "outcome_unknown" && task.unknown_writes.at(-1)?.tool;
  const again = ["setup", "finish"].includes(inDoubt) && h("input", { type: "checkbox" });
  const [title, action] = done
    ? ["Follow up", "Send"]
    : active
      ? ["Add a message or budget", "Send"]
      : ["Go on", "Resume"];
  const element = form(
    async () => {
      const request = { message: message.value.trim() || null, budget: budget.read() };
      await post(`tasks/${task.id}/resume`, { ...request, run_again: again && again.checked });
      element.reset();
      if (active) details.open = false;
    },
    field(done ? "Message" : "Message (optional)", message),
    again && h("label.check", again, ` Run ${inDoubt} again, as it did not do its work`),
    h("fieldset", h("legend", "New totals, counting what is already spent"), budget.element),
    h("div.actions", h("button.primary", action)),
  );
  const details = h(
    "details.card",
    { open: Boolean(message.value) || (!done && !active) },
    h("summary", title),
    h("div.body", element),
  );
  return details;
}
