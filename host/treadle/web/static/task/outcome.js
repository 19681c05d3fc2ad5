// How a task ended: its result, or why it stopped short, and any write that may or may not have run.

import { exact, h, show } from "../dom.js";
import { isTrial, why } from "../format.js";
import { looksLikeJson, markdown } from "../markdown.js";
import { badge, card, code, notice, taskLink } from "../widgets.js";
import { outputView } from "./output.js";

const MODEL_WRITES_FOR = ["steps", "tokens", "usd", "seconds", "stuck", "gave_up"];

export function outcomeCards(taskId) {
  const [doubts, outcome] = [h("div"), h("div")];
  let task = null;
  let failure = null; // the last check or command, if it failed

  function draw() {
    if (!task) return;
    const { status, reason, result, resume_hint, verified, need, parent, trigger, unknown_writes } = task;
    const shown = { status, reason, result, resume_hint, verified, need, parent, trigger, failure, taskId };
    show(doubts, unknown_writes.length > 0 && unknown_writes, drawUnknownWrites);
    show(outcome, (result || status === "failed") && shown, drawOutcome);
  }

  function see(event) {
    if (event.type === "checked") failure = event.passed ? null : { ...event, text: event.detail };
    else if (event.type === "command_finished") failure = event.ok ? null : { ...event, text: event.output };
    else if (event.type === "run_started") failure = null;
    else if (event.type === "stopped") queueMicrotask(draw); // Once, after a whole stretch of the journal.
  }

  function update(latest) {
    task = latest;
    draw();
  }

  return { element: h("div.stack.parts", doubts, outcome), update, see };
}

function drawOutcome(task) {
  const title = { done: "Result", escalated: why(task), failed: "Why it failed" }[task.status] ?? "Cancelled";
  return h(
    "section.card.outcome",
    h("header", h("h2", title), task.verified && badge("verified")),
    h(
      "div.body.stack",
      task.status === "failed" && notice("bad", task.reason),
      task.need && notice("warn.need", task.need.text),
      task.status !== "done" && whoGoesOn(task),
      resultOf(task),
    ),
  );
}

function whoGoesOn(task) {
  const parent = task.parent && taskLink(task.parent, "Open the parent");
  if (parent) return notice("plain", "It has reported this to its parent, which decides what follows. ", parent);
  return isTrial(task) && notice("plain", "This was a trial of an eval or a replay, so it cannot be resumed.");
}

function resultOf(task) {
  const { taskId, failure, resume_hint: hint } = task;
  // The hint is a command line for what the form below does.
  const result = (hint ? task.result.slice(0, -hint.length) : (task.result ?? "")).trimEnd();
  if (task.reason === "unverified") return unverified(taskId, result, failure);
  const output =
    task.status === "failed" && failure?.name && labelled(taskId, `The ${failure.name} command said`, failure);
  return [output, result && (isModelsProse(task) ? markdown(result) : outputView(taskId, result))];
}

/** The result is the model's answer and then the check's output, which is all that a plain text can say. */
function unverified(taskId, result, check) {
  const ending = check && `\n\nThe ${check.check} check failed:\n${check.text}`.trimEnd();
  if (!check || !result.endsWith(ending)) return outputView(taskId, result);
  const answer = result.slice(0, -ending.length);
  return [
    labelled(taskId, `The ${check.check} check failed`, check),
    h("small", "The model's answer"),
    markdown(answer),
  ];
}

const labelled = (taskId, label, { text, clipped }) => [h("small", label), outputView(taskId, text, { clipped })];

/** Only that is Markdown. What Treadle wrote quotes commands and their output, and JSON is data. */
function isModelsProse({ status, reason, result, resume_hint, parent }) {
  if (status === "escalated") return MODEL_WRITES_FOR.includes(reason) && !resume_hint && !parent;
  return status === "done" && !looksLikeJson(result);
}

function drawUnknownWrites(writes) {
  const row = (write) =>
    notice("warn", code(exact(`${write.tool} ${write.arguments}`.trim())), ` may have run (${write.why})`);
  return card("May have run", h("div.body.stack", writes.map(row)));
}
