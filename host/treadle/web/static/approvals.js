// Calls that wait for a person: exactly what will run, who asked, and the decision.

import { answerFields } from "./answer.js";
import { get, poll, post, refresh } from "./api.js";
import { argumentList, preview } from "./calls.js";
import { exact, fill, h, hasUnseen, show } from "./dom.js";
import { firstLine } from "./format.js";
import { badge, dotted, empty, facts, field, fold, form, heading, taskLink, when } from "./widgets.js";

const PAGE = 20;
const ARMING_MS = 500; // A tap that was meant for the card before must not approve this one.
const VERDICTS = { approve: "approved", deny: "denied", expire: "expired" };

export function approvalsPage({ signal }) {
  const [list, nothing, cards] = [h("div.stack"), h("div"), new Map()];
  let limit = PAGE;
  const more = h("button", { hidden: true }, "Show more");
  more.onclick = () => {
    limit = Math.min(limit + PAGE, 1000);
    refresh();
  };
  poll(signal, 3, async () => {
    const page = await get("approvals", { limit }, signal);
    more.hidden = !page.next;
    show(nothing, !page.items.length, drawNothing);
    // New cards go last and closed ones keep their place, so that nothing moves under a finger.
    for (const approval of page.items.filter(({ id }) => !cards.has(id))) {
      const task = taskLink(approval.task_id);
      cards.set(approval.id, approvalCard(approval, task));
      list.append(cards.get(approval.id).element);
      get(`tasks/${approval.task_id}`, {}, signal).then(
        ({ prompt }) => fill(task, firstLine(prompt)),
        () => {}, // The link keeps the id for its words.
      );
    }
    for (const [id, card] of cards) {
      if (card.isOpen() && !page.items.some((open) => open.id === id)) card.close(await get(`approvals/${id}`));
    }
  });
  return h("div.narrow.stack", heading("Approvals"), list, more, nothing);
}

function drawNothing() {
  const advice = "A call that a gate asks about waits here, at no cost, until you decide.";
  return h("div.card", empty("Nothing is waiting for you.", advice));
}

export function approvalCard(approval, task) {
  const { tool, created_at, expires_at } = approval;
  const lines = approval.preview.split("\n").length;
  const times = dotted(when(created_at), expires_at && ["expires ", when(expires_at)], lines > 20 && `${lines} lines`);
  const [state, outcome] = [h("span", badge("waiting")), h("p.decided", { role: "status", tabindex: -1 })];
  const controls = decision(approval, close);
  const footer = h("div.decision", controls, outcome);
  const warning = "This holds invisible or direction-changing characters. Each is shown by its code, like U+202E.";
  const element = h(
    "article.card.approval",
    h("header", state, h("h2", h("code", exact(tool))), h("small", times)),
    h(
      "div.body.stack",
      facts([
        ["Task", task],
        ["Asked by", exact(approval.reason)],
      ]),
      hasUnseen(approval.preview + tool) && h("p.notice.warn", warning),
      preview(tool, approval.preview),
      fold("All arguments", () => argumentList(approval.arguments)),
      footer,
    ),
  );

  function close({ decision, decided_by }) {
    if (!decision || !controls.isConnected) return;
    const [verdict, focused] = [VERDICTS[decision] ?? decision, controls.contains(document.activeElement)];
    footer.style.minHeight = `${footer.offsetHeight}px`;
    controls.remove();
    element.classList.add("closed");
    fill(state, badge(verdict));
    fill(outcome, verdict, decided_by && ` by ${decided_by}`, ".");
    if (focused) outcome.focus({ preventScroll: true });
  }

  return { element, close, isOpen: () => controls.isConnected };
}

/** Two forms, so that Enter in the reason denies, and can never approve. */
function decision(approval, close) {
  const decide = async (body) => close(await post(`approvals/${approval.id}`, body));
  const answer = approval.form && answerFields(approval.form);
  const always = h("input", { type: "checkbox" });
  const reason = h("input", { maxlength: 4000, placeholder: "Optional. The model reads it." });
  const approve = h("button.primary", { disabled: true }, answer ? "Answer" : "Approve");
  setTimeout(() => (approve.disabled = false), ARMING_MS);
  return h(
    "div.choices",
    form(
      () => decide({ decision: "approve", always: always.checked, answer: answer?.read() }),
      answer?.element ?? h("label.check", always, "Allow this tool for the rest of this task"),
      approve,
    ),
    form(
      () => decide({ decision: "deny", reason: reason.value.trim() || null }),
      field("Reason for denying", reason),
      h("button.danger", answer ? "Decline" : "Deny"),
    ),
  );
}
