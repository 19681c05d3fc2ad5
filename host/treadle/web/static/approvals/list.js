// Cards for the open approvals. New ones go last and closed ones keep their place, so that none moves.

import { get } from "../api.js";
import { h } from "../dom.js";
import { isUnknownId } from "../errors.js";
import { ApprovalCard } from "./card.js";

const LINGER_MS = 5000;

export class ApprovalList {
  #cards = new Map();
  element = h("div.stack");

  /** `taskOf(id)` gives a task, or a promise of one. No card is drawn before its task is known. */
  async show(approvals, taskOf, signal) {
    const fresh = approvals.filter(({ id }) => !this.#cards.has(id));
    const tasks = await Promise.all(fresh.map(({ task_id }) => taskOf(task_id)));
    fresh.forEach((approval, n) => {
      this.#cards.set(approval.id, new ApprovalCard(approval, tasks[n]));
      this.element.append(this.#cards.get(approval.id).element);
    });
    for (const [id, card] of this.#cards) {
      if (!card.isOpen) continue;
      card.close(approvals.find((open) => open.id === id) ?? (await get(`approvals/${id}`, {}, signal).catch(pruned)));
    }
  }

  /**
   * For a page that tells of decisions in another way. A card that was closed elsewhere lingers while another may
   * follow, or someone who had read it could approve the one that took its place.
   */
  dropClosed(noneWillFollow) {
    const cards = [...this.#cards.values()];
    const noneIsOpen = !cards.some(({ isOpen }) => isOpen);
    const hasLingered = ({ closedAt }) => noneIsOpen && performance.now() - closedAt > LINGER_MS;
    for (const card of cards.filter((card) => !card.isOpen && !card.hasUnfinishedBusiness)) {
      if (card.wasDecidedHere || noneWillFollow || hasLingered(card)) card.element.remove();
    }
  }
}

function pruned(error) {
  if (!isUnknownId(error)) throw error;
  return { decision: "closed" };
}
