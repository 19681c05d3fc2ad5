// A word to a task: a follow-up when it is done, a resumption when it stopped short, or a message while it runs.
// The fields are made once and never moved, so that neither the text nor the focus is lost when the status changes.

import { fill, h } from "../dom.js";
import { Draft } from "../drafts.js";
import { hasEnded, isTrial } from "../format.js";
import { budgetFields, form } from "../forms.js";
import { canSteer } from "../session.js";
import { notice } from "../widgets.js";

const WORDS = {
  active: { title: "Add a message or budget", action: "Send" },
  done: { title: "Follow up", action: "Send" },
  short: { title: "Go on", action: "Resume" },
  over: { title: "Not sent", action: "Send" },
};

export function steeringCard(id) {
  const [message, budget] = [h("textarea", { name: "message", rows: 3 }), budgetFields()];
  const [title, label, action, again] = [
    h("summary"),
    h("span"),
    h("button.primary"),
    h("input", { type: "checkbox" }),
  ];
  const [againLabel, over] = [h("label.check"), notice("warn", "This task has ended, and takes no more messages.")];
  const totals = h("fieldset", h("legend", "New totals, counting what is already spent"), budget.element);
  const draft = new Draft(`task ${id}`, [message, ...budget.inputs]);
  const fields = form(send, over, h("label.field", label, message), againLabel, totals, h("div.actions", action));
  const element = h("details.card", title, h("div.body", fields));
  let [stage, seen, suggested] = [null, null, "{}"];

  async function send() {
    const run_again = !againLabel.hidden && again.checked;
    await draft.send(`tasks/${id}/resume`, { message: message.value.trim() || null, budget: budget.read(), run_again });
    again.checked = false;
    element.open = Boolean(message.value) || document.activeElement === message; // Someone may be typing on.
  }

  function update(task) {
    budget.hint(task.budget);
    const now = `${stageOf(task)} ${hasEnded(task) && task.events}`;
    if (now === seen) return;
    [stage, seen] = [stageOf(task), now];
    relabel(task);
    if (!draft.unconfirmed) {
      suggestTotals(task);
      fill(fields.querySelector(".problem")); // It was about the status before.
    }
    element.open ||= Boolean(message.value) || stage === "short";
    element.hidden = !canSteer(task) || (stage === "over" && !message.value);
  }

  function relabel(task) {
    const inDoubt = task.reason === "outcome_unknown" && task.unknown_writes.at(-1)?.tool;
    fill(title, WORDS[stage].title);
    fill(action, WORDS[stage].action).disabled = stage === "over";
    fill(label, stage === "done" ? "Message" : "Message (optional)");
    fill(againLabel, again, `Run ${inDoubt} again, as it did not do its work`);
    againLabel.hidden = !["setup", "finish"].includes(inDoubt);
    [message.required, totals.hidden, over.hidden] = [stage === "done", Boolean(task.parent), stage !== "over"];
  }

  /** Only over our own last suggestion, and never over what the person typed. */
  function suggestTotals(task) {
    if (![suggested, "{}"].includes(JSON.stringify(budget.read()))) return;
    budget.write(stage === "short" && Object.hasOwn(task.budget, task.reason) ? newTotals(task) : {});
    suggested = JSON.stringify(budget.read());
  }

  return { element, update };
}

function stageOf(task) {
  if (!hasEnded(task)) return "active";
  if (task.parent || isTrial(task)) return "over";
  return task.status === "done" ? "done" : "short";
}

/** To suggest for a task that ran out: twice what it had, and at least what its next step needs. */
function newTotals({ budget, reason, need }) {
  const doubled = (limit) => (limit === "usd" ? budget.usd * 2 || 1 : Math.ceil(budget[limit] * 2));
  const needed = Object.entries({ [reason]: 0, ...need?.totals });
  return Object.fromEntries(needed.map(([limit, total]) => [limit, Math.max(doubled(limit), total)]));
}
