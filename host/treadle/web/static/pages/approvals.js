// The calls and questions that wait for a person: all of them, or the one that a notice links to.

import { get } from "../api.js";
import { ApprovalList } from "../approvals/list.js";
import { h, show } from "../dom.js";
import { isUnknownId } from "../errors.js";
import { poll, refresh } from "../polling.js";
import { empty, heading } from "../widgets.js";

const PAGE = 20;

export function approvalsPage({ signal }) {
  const [list, nothing] = [new ApprovalList(), h("div")];
  let limit = PAGE;
  const more = h("button", { hidden: true }, "Show more");
  more.onclick = () => {
    limit = Math.min(limit + PAGE, 1000);
    refresh();
  };
  poll(signal, 3, async () => {
    const page = await get("approvals", { limit }, signal);
    await list.show(page.items, (id) => get(`tasks/${id}`, {}, signal), signal);
    more.hidden = !page.next;
    show(nothing, !page.items.length, drawNothing);
  });
  return h("div.narrow.stack", heading("Approvals"), list.element, more, nothing);
}

/** No other is ever shown here, whatever has become of this one. */
export function approvalPage({ id, signal }) {
  const [list, missing] = [new ApprovalList(), h("div")];
  poll(signal, 3, async () => {
    try {
      await list.show([await get(`approvals/${id}`, {}, signal)], (task) => get(`tasks/${task}`, {}, signal), signal);
    } catch (error) {
      if (!isUnknownId(error)) throw error;
      show(missing, true, () => h("div.card", empty("No such approval.", "Its task may have been pruned.")));
    }
  });
  const all = h("a", { href: "#/approvals" }, "All approvals");
  return h("div.narrow.stack", heading("Approval", all), list.element, missing);
}

function drawNothing() {
  const advice = "A call that a gate asks about, or an agent's question, waits here at no cost until you decide.";
  return h("div.card", empty("Nothing is waiting for you.", advice));
}
