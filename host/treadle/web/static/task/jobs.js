// A task's background jobs, as its shell last reported them.

import { exact, h, sync } from "../dom.js";
import { firstLine } from "../format.js";
import { badge, card, code } from "../widgets.js";

export function jobsCard() {
  const rows = h("ul.rows");
  const element = card("Background jobs", rows);
  const commands = new Map(); // by call id
  let jobs = [];
  element.hidden = true;

  /** A job that has exited is still reported until the model reads its end. */
  const open = () => jobs.filter(({ state }) => state === "running");
  const endAll = (state, spared = []) => open().forEach((job) => spared.includes(job.id) || (job.state = state));

  function report({ started, jobs: unread, replaced }, callId) {
    if (replaced) endAll("lost");
    for (const id of new Set([started, ...unread].filter(Boolean))) {
      const command = id === started ? commands.get(callId) : null; // Else it began among the earlier steps.
      if (!open().some((job) => job.id === id)) jobs.push({ id, command, state: "running" });
    }
    endAll("ended", unread);
  }

  const handlers = {
    timeline_begins: () => (jobs = []),
    model_replied: ({ reply }) =>
      reply.calls.forEach(({ id, arguments: given }) => given.background && commands.set(id, String(given.command))),
    tool_finished: ({ result, call_id }) => result.sandbox && report(result.sandbox, call_id),
    jobs_stopped: () => endAll("stopped"),
    sandbox_lost: () => endAll("lost"),
    stopped: ({ status }) => status !== "waiting" && endAll("stopped"),
  };

  function see(event) {
    if (!Object.hasOwn(handlers, event.type)) return;
    handlers[event.type](event);
    sync(rows, jobs, drawJob);
    element.hidden = !jobs.length;
  }

  return { element, see };
}

function drawJob({ id, command, state }) {
  const what = h("div.what", command && code(exact(firstLine(command))), h("small", `job ${id}`));
  return h("li.job", what, badge(state));
}
