// A call or a question that waits for a person: whose it is, exactly what will happen, and the decision.
// All of it is drawn at once, and its height never changes by itself, so that nothing moves under a finger.

import { get, post } from "../api.js";
import { diffView } from "../diff.js";
import { exact, fill, h, hasUnseen } from "../dom.js";
import { Draft } from "../drafts.js";
import { NoAnswer, Refusal } from "../errors.js";
import { clockTime, firstLine } from "../format.js";
import { can, identity } from "../session.js";
import { argumentList } from "../task/arguments.js";
import { badge, code, dotted, facts, fold, notice, taskLink, when } from "../widgets.js";
import { decisionControls } from "./controls.js";

const VERDICTS = { approve: "approved", deny: "denied", expire: "expired" };
const ANSWER_VERDICTS = { ...VERDICTS, approve: "answered", deny: "declined" };
const UNSEEN = "This holds invisible or direction-changing characters. Each is shown by its code, like U+202E.";

export class ApprovalCard {
  #approval;
  #controls;
  #fields;
  #draft;
  #state = h("span.state");
  #outcome = h("p.decided", { role: "status", tabindex: -1 });
  #problem = h("p.refusal", { role: "alert" });
  #footer;
  #lastTry = null; // {what, decision}
  #mayHaveLanded = new Set(); // the decisions that were sent from here and not refused
  #closedMeanwhile = null; // the approval, if it closed while one was on its way
  isOpen = true;
  /** Once it is closed: when, and whether by what was last sent from here. */
  closedAt;
  wasDecidedHere = false;
  /** Whether the person has tried, or begun, something here that did not happen. Then it must stay in sight. */
  hasUnfinishedBusiness = false;

  constructor(approval, task) {
    this.#approval = approval;
    const send = (attempt) => this.#send(attempt);
    this.#controls = can("decide") ? decisionControls(approval, send) : h("small", "Your role cannot decide this.");
    this.#fields = [...this.#controls.querySelectorAll("textarea, input:not([type=checkbox])")];
    this.#fields.forEach((field, n) => (field.name = n));
    this.#draft = new Draft(`approval ${approval.id}`, this.#fields);
    this.#footer = h("div.decision", this.#controls, this.#outcome, this.#problem);
    const title = approval.question ? "Question" : code(exact(approval.tool));
    this.element = h(
      "article.card.approval",
      h("header", h("h2", title), h("small", when(approval.created_at)), fill(this.#state, badge("waiting"))),
      h("div.body.stack", whose(approval, task), subject(approval), this.#footer),
    );
    this.close(approval);
  }

  /** Takes the approval as it now stands, and does nothing if that is still open. */
  close(approval) {
    const { decision, decided_by, answer } = approval;
    if (!decision || !this.isOpen) return;
    this.#closedMeanwhile = approval;
    if (this.#footer.ariaBusy) return; // What became of the decision on its way is not yet known.
    const { question, form } = this.#approval;
    const verdict = (question || form ? ANSWER_VERDICTS : VERDICTS)[decision] ?? decision;
    const focused = this.#controls.contains(document.activeElement);
    if (this.element.isConnected) this.#footer.style.height = `${this.#footer.getBoundingClientRect().height}px`;
    this.#controls.remove();
    [this.isOpen, this.closedAt] = [false, performance.now()];
    this.element.classList.add("closed");
    fill(this.#state, badge(verdict));
    fill(this.#outcome, verdict, decided_by && ` by ${decided_by}`, answer ? [": ", h("q", answer)] : ".");
    this.#tellWhatWasLost(approval);
    if (focused) this.#outcome.focus({ preventScroll: true });
  }

  #tellWhatWasLost({ decision, decided_by }) {
    const isOurs = this.#mayHaveLanded.has(decision) && decided_by === identity().name;
    this.wasDecidedHere = isOurs && this.#lastTry?.decision === decision;
    const typed = this.#fields.filter(({ value, defaultValue }) => value.trim() && value !== defaultValue);
    const lost = [
      this.#lastTry && `Your ${this.#lastTry.what} came too late, and had no effect. `,
      typed.length > 0 && ["What you had typed was not sent: ", h("q", typed.map(({ value }) => value).join(" "))],
    ];
    this.hasUnfinishedBusiness = !this.wasDecidedHere && lost.some(Boolean);
    fill(this.#problem, this.hasUnfinishedBusiness && lost);
    this.#draft.clear();
  }

  async #send(attempt) {
    if (this.#footer.ariaBusy) return;
    this.#footer.ariaBusy = "true";
    fill(this.#problem);
    const standing = await this.#post(attempt).finally(() => (this.#footer.ariaBusy = null));
    this.close(standing ?? this.#closedMeanwhile ?? {});
  }

  /** Gives the approval as it then stands, if that is known. */
  async #post({ what, decision, path = "", bodyOf }) {
    const address = `approvals/${this.#approval.id}`;
    this.#lastTry = { what, decision };
    try {
      const decided = await post(address + path, bodyOf());
      this.#mayHaveLanded.add(decision);
      return decided;
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(this.#problem, error.message);
      if (error instanceof NoAnswer) this.#mayHaveLanded.add(decision);
      return error.status === 409 ? await get(address).catch(() => null) : null;
    }
  }
}

/** Two tasks may ask for the very same call, so this says all that tells them apart. */
function whose(approval, task) {
  const source = task.parent ? ["for task ", taskLink(task.parent)] : task.trigger && `from ${task.trigger}`;
  const lines = approval.preview.split("\n").length;
  return facts([
    ["Task", dotted(taskLink(task.id, exact(firstLine(task.prompt))), code(task.id))],
    ["Agent", dotted(h("b", task.agent), source, task.thread && ["thread ", code(exact(task.thread))])],
    ["Workspace", [code(exact(task.workspace)), task.branch && " (a clone)"]],
    ["Asked by", !approval.question && exact(approval.reason)],
    [
      "Id",
      dotted(
        code(approval.id),
        approval.expires_at && !approval.decision && `expires ${clockTime(approval.expires_at)}`,
      ),
    ],
    ["Length", lines > 20 && `${lines} lines`],
  ]);
}

/** Whole, with nothing scrolled out of sight. */
function subject({ tool, preview, question, arguments: values }) {
  if (question) return h("p.question", exact(question.text));
  const isDiff = ["fs__write", "fs__edit"].includes(tool) && preview.startsWith("--- ");
  return [
    hasUnseen(preview + tool) && notice("warn", UNSEEN),
    isDiff ? diffView(preview) : h("pre.exact", exact(preview)),
    fold("All arguments", () => argumentList(values)),
  ];
}
