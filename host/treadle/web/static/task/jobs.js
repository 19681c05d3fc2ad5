// A task's background jobs. The journal has what the model has read of them, and the task's shell has the rest.

import { get } from "../api.js";
import { exact, h, sync } from "../dom.js";
import { firstLine } from "../format.js";
import { poll, refresh } from "../polling.js";
import { badge, card, code, dotted } from "../widgets.js";

const UNCONFIRMED = "last seen running";

export function jobsCard(taskId, signal) {
  const rows = h("ul.rows");
  const element = card("Background jobs", rows);
  const commands = new Map(); // by call id
  const told = new Map(); // job id -> {command, state}, by the journal
  const asked = new Map(); // the same with `exit_code`, by the shell
  let hasAsked = false;
  element.hidden = true;

  const unread = () => [...told.keys()].filter((id) => told.get(id).state === UNCONFIRMED);
  const end = (ids, state) => ids.forEach((id) => told.set(id, { ...told.get(id), state }));

  function report({ sandbox: { started, jobs, replaced }, is_error }, callId) {
    if (replaced) end(unread(), "lost");
    for (const id of jobs.filter((id) => !told.has(id))) {
      told.set(id, { command: id === started ? commands.get(callId) : null, state: UNCONFIRMED });
      refresh();
    }
    const read = unread().filter((id) => !jobs.includes(id));
    end(read, is_error ? "failed" : "ended");
  }

  const handlers = {
    timeline_begins: () => told.clear(),
    model_replied: ({ reply }) =>
      reply.calls.forEach(({ id, arguments: given }) => given.background && commands.set(id, String(given.command))),
    tool_finished: ({ result, call_id }) => result.sandbox && report(result, call_id),
    jobs_stopped: ({ jobs }) => end(jobs, "stopped"),
    sandbox_lost: ({ jobs }) => end([...unread(), ...jobs], "lost"),
    stopped: ({ status }) => status !== "waiting" && end(unread(), "stopped"),
  };

  function see(event) {
    if (!Object.hasOwn(handlers, event.type)) return;
    handlers[event.type](event);
    draw();
  }

  // It is asked once in any case, for a job that began before the part of the journal that is loaded.
  poll(signal, 3, async () => {
    const expected = standing().filter(({ state }) => state === "running" || state === UNCONFIRMED);
    if (hasAsked && !expected.length) return;
    const { items, known } = await get(`tasks/${taskId}/jobs`, {}, signal);
    for (const { id, command } of expected) asked.set(id, { command, state: known ? "lost" : UNCONFIRMED });
    for (const job of items) asked.set(job.id, job);
    hasAsked = true;
    draw();
  });

  function standing() {
    return [...new Set([...told.keys(), ...asked.keys()])].map((id) => {
      const [journal, shell] = [told.get(id), asked.get(id)];
      return { id, command: journal?.command ?? shell?.command, ...stateOf(journal, shell) };
    });
  }

  function draw() {
    sync(rows, standing(), drawJob);
    element.hidden = !rows.firstChild;
  }

  return { element, see };
}

/** Only the shell knows of an exit that the model has not read. Any other end is as the journal has it. */
function stateOf(journal, shell) {
  if (shell?.state === "exited") return { state: shell.exit_code ? "failed" : "ended", exitCode: shell.exit_code };
  return { state: journal && (journal.state !== UNCONFIRMED || !shell) ? journal.state : shell.state };
}

function drawJob({ id, command, state, exitCode }) {
  const about = dotted(id, exitCode !== undefined && `exit code ${exitCode}`);
  return h("li.job", h("div.what", command && code(exact(firstLine(command))), h("small", about)), badge(state));
}
