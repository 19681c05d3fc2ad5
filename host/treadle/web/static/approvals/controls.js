// The two ways to close an approval or a question. They are two forms, so that Enter in the reason can only deny.

import { answerFields } from "../answer.js";
import { exact, h } from "../dom.js";
import { field } from "../forms.js";
import { armed } from "./arming.js";

/** `send({what, decision, path, bodyOf})` posts to the approval. `what` names the act, should it be refused. */
export function decisionControls(approval, send) {
  const yes = approval.question ? answering(approval.question, send) : approving(approval, send);
  return h("div.choices", yes, refusing(Boolean(approval.question || approval.form), send));
}

function formThat(act, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    act();
  };
  return h("form", { onsubmit }, children);
}

function approving({ form: schema }, send) {
  const answer = schema && answerFields(schema);
  const always = h("input", { type: "checkbox" });
  const body = () => ({ decision: "approve", always: always.checked, answer: answer?.read() });
  const element = formThat(
    () => send({ what: answer ? "answer" : "approval", decision: "approve", bodyOf: body }),
    answer?.element ?? h("label.check", always, "Allow this tool for the rest of this task"),
    armed(h("button.primary", answer ? "Answer" : "Approve")),
  );
  // A browser sends a form at Enter in any of its fields. Only the button itself may approve.
  element.onkeydown = (event) => {
    if (event.key === "Enter" && !event.target.matches("button")) event.preventDefault();
  };
  return element;
}

function answering({ choices }, send) {
  const text = h("textarea", { rows: 2, required: true, maxlength: 100_000 });
  const choose = (choice) => h("button.choice", { type: "button", onclick: () => suggest(choice) }, exact(choice));

  /** It takes the place of an earlier suggestion, and never of what was typed. */
  function suggest(choice) {
    const earlier = choices.find((one) => `${text.value}\n`.startsWith(`${one}\n`));
    const typed = text.value.slice(earlier === undefined ? 0 : earlier.length + 1);
    text.value = typed ? `${choice}\n${typed}` : choice;
    text.dispatchEvent(new Event("input"));
  }

  return formThat(
    () => send({ what: "answer", decision: "approve", path: "/answer", bodyOf: () => ({ text: text.value }) }),
    choices.length > 0 && h("div.actions", { role: "group", "aria-label": "Suggestions" }, choices.map(choose)),
    field("Your answer", text),
    armed(h("button.primary", "Answer")),
  );
}

function refusing(isQuestion, send) {
  const reason = h("input", { type: "text", maxlength: 4000, placeholder: "Optional. The model reads it." });
  const body = () => ({ decision: "deny", reason: reason.value.trim() || null });
  return formThat(
    () => send({ what: isQuestion ? "refusal" : "denial", decision: "deny", bodyOf: body }),
    field(isQuestion ? "Reason for declining" : "Reason for denying", reason),
    h("button.danger", isQuestion ? "Decline" : "Deny"),
  );
}
