// One task: how it stands, what it needs, what it did and what that cost.

import { get } from "../api.js";
import { ApprovalList } from "../approvals/list.js";
import { fill, h, show, sync } from "../dom.js";
import { isUnknownId } from "../errors.js";
import { hasEnded } from "../format.js";
import { instructionsCard } from "../instructions.js";
import { taskRow } from "../pages/tasks.js";
import { poll } from "../polling.js";
import { identity } from "../session.js";
import { onStatus } from "../status.js";
import { card, empty, heading } from "../widgets.js";
import { changesCard } from "./changes.js";
import { costCards } from "./costs.js";
import { filesCard } from "./files.js";
import { jobsCard } from "./jobs.js";
import { journalCard } from "./journal.js";
import { networkCard } from "./network.js";
import { outcomeCards } from "./outcome.js";
import { steeringCard } from "./steering.js";
import { detailsCard, headOf, promptCard } from "./summary.js";

export function taskPage({ id, signal }) {
  const page = h("div.stack");
  let task, update;
  poll(signal, 1.5, async () => {
    try {
      task = await get(`tasks/${task?.id ?? id}`, {}, signal);
    } catch (error) {
      if (!isUnknownId(error)) throw error;
      return show(page, true, () =>
        h("div", heading("No such task"), empty("It may have been pruned.", "Check its id.")),
      );
    }
    update ??= layOut(page, () => task, signal);
    await update(task);
  });
  return page;
}

/** Each part is {element, update(task)}, and is made once. One with `see(event)` is also given the journal's events. */
function layOut(page, latest, signal) {
  const [head, costs] = [headOf(latest()), costCards(latest, signal)];
  const left = [
    approvalsOf(signal),
    outcomeCards(latest().id),
    filesCard(),
    steeringCard(latest().id),
    passedOver(signal),
    networkCard(),
    promptCard(latest(), signal),
    changesCard(latest, signal),
    childrenCard(signal),
  ];
  const right = [costs, jobsCard(latest().id, signal), detailsCard()];
  const parts = [head, ...left, ...right];
  const journal = journalCard(latest, signal, costs.start, (event) => parts.forEach((part) => part.see?.(event)));
  const elements = (some) => some.map(({ element }) => element);
  fill(page, head.element, h("div.columns", h("div.stack", elements(left), journal), h("div.stack", elements(right))));
  return (task) => {
    page.classList.toggle("waiting", task.status === "waiting");
    return Promise.all(parts.map((part) => part.update?.(task)));
  };
}

function approvalsOf(signal) {
  const list = new ApprovalList();
  let seen = 0;

  async function update(task) {
    if (task.events !== seen) {
      await list.show((await get("approvals", { task: task.id }, signal)).items, () => task, signal);
      seen = task.events;
    }
    list.dropClosed(hasEnded(task)); // The timeline says what was decided.
  }

  return { element: list.element, update };
}

function childrenCard(signal) {
  const rows = h("ul.rows");
  const element = card("Delegated tasks", rows);
  let [seen, busy] = [0, false];
  element.hidden = true;

  async function update(task) {
    if (task.events === seen && !busy) return;
    const { items } = await get("tasks", { parent: task.id, limit: 200 }, signal);
    sync(rows, items.toReversed(), taskRow);
    element.hidden = !items.length;
    [seen, busy] = [task.events, items.some((child) => !hasEnded(child))];
  }

  return { element, update };
}

/** Looking reads the workspace, so it is done only when the task's status changes, or what the daemon says waits. */
function passedOver(signal) {
  const { element, look } = instructionsCard(signal);
  let [seen, waiting] = [null, []];
  onStatus(signal, (status) => {
    if (status) waiting = status.needs_you.items.filter(({ about }) => about === "instructions");
  });

  async function update({ status, workspace }) {
    const now = JSON.stringify([status, waiting]);
    if (now !== seen && !identity().agents) await look(workspace); // Such a token may not ask about folders.
    seen = now;
  }

  return { element, update };
}
