// The triggers: when each last ran and will next, running one now, and ending a pause.

import { get, post } from "../api.js";
import { fill, h, show, syncByKey } from "../dom.js";
import { Draft } from "../drafts.js";
import { Refusal } from "../errors.js";
import { clockTime, count } from "../format.js";
import { field, form } from "../forms.js";
import { poll } from "../polling.js";
import { can } from "../session.js";
import { badge, capGauge, code, dotted, due, empty, facts, heading, link, notice, taskLink, when } from "../widgets.js";
import { itemCard, otherProblems } from "./items.js";

const WHILE_PAUSED = {
  webhook: "What it is sent meanwhile is kept.",
  cron: "Its runs meanwhile are skipped.",
  poll: "It catches up when it is resumed.",
  watch: "Changes meanwhile are kept.",
};

export function triggersPage({ signal }) {
  const [list, nothing] = [h("div.grid"), h("div")];
  const problems = otherProblems(signal, ({ about, name }) => about === "trigger" && !name);
  poll(signal, 4, async () => {
    const [{ items }, { caps }] = await Promise.all([get("triggers", {}, signal), get("spend", { days: 1 }, signal)]);
    const triggers = items.map((one) => ({ ...one, cap: caps.find(({ trigger }) => trigger === one.name) }));
    syncByKey(list, triggers, ({ name, kind }) => `${kind} ${name}`, triggerCard);
    show(nothing, !items.length, drawNothing);
    problems.setShown([]);
  });
  return [heading("Triggers"), problems.element, list, nothing];
}

function drawNothing() {
  const advice = ["A file in ", code("triggers.d/"), " starts tasks from a webhook, a schedule, a poll or a file."];
  return h("div.card", empty("No triggers yet.", advice));
}

function triggerCard({ name, kind }) {
  const path = `triggers/${encodeURIComponent(name)}`;
  const backlog = h("small");
  const resume = form(() => post(`${path}/resume`), h("div.actions", h("button.primary", "Resume"), backlog));
  const run = runControls(path, kind);
  const card = itemCard(
    name,
    { marks, aside: () => link("tasks", { trigger: name }, "Its tasks"), summary },
    resume,
    run,
  );

  function update(trigger) {
    card.update(trigger);
    resume.hidden = !(can("administer") && trigger.paused);
    if (resume.hidden) resume.reset(); // A refusal was about the pause that has ended.
    fill(backlog, trigger.enabled && trigger.items_waiting > 0 && `Tasks then start for ${inLine(trigger)}.`);
    run.hidden = !(can("administer") && trigger.enabled);
  }

  return { element: card.element, update };
}

function marks({ kind, enabled, error, paused }) {
  return [kind && badge(kind), kind && !enabled && badge("off"), paused && badge("paused"), error && badge("error")];
}

function summary(trigger) {
  const { name, kind, agent, scheme, schedule, timezone, path, error, pause, last_run: last, next_run: next } = trigger;
  return [
    error && notice("bad", error),
    pause && drawPause(pause, kind),
    facts([
      ["Agent", agent],
      ["Address", kind === "webhook" && code(`POST /hooks/${name}`)],
      ["Scheme", scheme],
      ["Schedule", schedule && dotted(code(schedule), timezone)],
      ["Watches", code(path)],
      ["Last run", last ? [taskLink(last.id, due(last.created_at)), " ", badge(last.status)] : "Never"],
      ["Next run", next && nextRun(next, timezone)],
      ["In line", trigger.items_waiting > 0 && [inLine(trigger), ", kept until ", releaseOf(trigger)]],
    ]),
    trigger.cap && capGauge("Last 24 hours", trigger.cap),
  ];
}

const inLine = ({ kind, items_waiting: n }) =>
  kind === "webhook" ? count(n, "delivery", "deliveries") : count(n, "item");

function releaseOf({ enabled, paused }) {
  const needed = [!enabled && "switched on", paused && "resumed"].filter(Boolean).join(" and ");
  return needed ? `it is ${needed}` : "its rate and the queue allow";
}

function drawPause({ since, after, last_task }, kind) {
  const cause = `${count(after, "task")} in a row did not end done. ${WHILE_PAUSED[kind] ?? ""}`;
  return notice("warn", "Paused ", when(since), `: ${cause} `, last_task && taskLink(last_task, "See the last one"));
}

/** By the reader's clock, and by the schedule's too where that differs. */
function nextRun(time, timezone) {
  let there = null;
  try {
    there = timezone && clockTime(time, timezone);
  } catch (error) {
    if (!(error instanceof RangeError)) throw error; // Else the browser does not know that zone.
  }
  return [due(time), there && there !== clockTime(time) && h("small.line-below", there)];
}

/** A schedule or a poll runs as it is. A webhook or a watch needs something in place of what would have fired it. */
function runControls(path, kind) {
  const { fields, read } = (INPUTS[kind] ?? (() => ({ fields: null, read: () => ({}) })))();
  const result = h("small", { role: "status" });

  async function run() {
    fill(result);
    const { tasks, skipped, error } = await post(`${path}/run`, read());
    const started = tasks.length ? ["Sent to ", dotted(...tasks.map(({ id }) => taskLink(id)))] : "No task was due";
    fill(result, started, skipped > 0 && `; ${count(skipped, "old item")} passed over`, ".");
    if (error) throw new Refusal(error);
  }

  const element = form(run, fields, h("div.actions", h("button", "Run now"), result));
  new Draft(path, [...element.querySelectorAll("[name]")]); // It stays after a run, to be tried again.
  return fields ? h("details", h("summary", "Run it by hand"), h("div.folded", element)) : element;
}

const INPUTS = {
  watch() {
    const file = h("input", { name: "path", required: true });
    return { fields: field("Full path of a file in its folder", file), read: () => ({ path: file.value.trim() }) };
  },
  webhook() {
    const payload = h("textarea.code", { name: "payload", rows: 4, placeholder: "{}" });
    const event = h("input", { name: "event" });
    const read = () => {
      try {
        return { payload: JSON.parse(payload.value.trim() || "null"), event: event.value.trim() || null };
      } catch (error) {
        throw new Refusal(`The payload must be JSON: ${error.message}`);
      }
    };
    return { fields: [field("Payload, as JSON", payload), field("Event (optional)", event)], read };
  },
};
