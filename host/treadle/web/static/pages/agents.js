// The agents, as the config folder has them, with their spend and their latest notes.

import { get } from "../api.js";
import { exact, h, syncByKey } from "../dom.js";
import { compact, count, duration, usd } from "../format.js";
import { poll } from "../polling.js";
import { can } from "../session.js";
import { badge, capGauge, code, codes, dotted, facts, heading, link, notice } from "../widgets.js";
import { itemCard, otherProblems } from "./items.js";

const NOTES_SHOWN = 3;

export function agentsPage({ signal }) {
  const list = h("div.grid");
  const problems = otherProblems(signal, ({ about }) => about === "agent" || about === "settings");
  const withNotes = async (agent) => ({
    ...agent,
    notes: agent.memory && (await get("memory", { agent: agent.name, limit: NOTES_SHOWN }, signal)).items,
  });
  poll(signal, 5, async () => {
    const [{ items }, { caps }] = await Promise.all([get("agents", {}, signal), get("spend", { days: 1 }, signal)]);
    const capped = items.map((one) => ({ ...one, cap: caps.find(({ agent }) => agent === one.name) }));
    const agents = await Promise.all(capped.map(withNotes));
    syncByKey(
      list,
      agents,
      ({ name }) => name,
      ({ name }) => itemCard(name, { marks, aside, summary }),
    );
    problems.setShown(items.map(({ error }) => error));
  });
  return [heading("Agents", h("a", { href: "#/notes" }, "All notes")), problems.element, list];
}

const marks = ({ error }) => error && badge("file has a mistake", "bad");

function aside({ name: agent }) {
  return dotted(link("tasks", { agent }, "Its tasks"), can("submit") && link("new", { agent }, "New task"));
}

function summary(agent) {
  const { error, cap, model, fallback, workspace, servers, concurrency, isolate, budget, gates, verify } = agent;
  const limits = [usd(budget.usd), count(budget.steps, "step"), `${compact(budget.tokens)} tokens`];
  return [
    error && notice("bad", error, "\nIts last good version, below, stays in use."),
    cap && capGauge("Last 24 hours", cap),
    facts([
      ["Model", model],
      ["Falls back to", fallback.join(", then ")],
      ["Each task", dotted(...limits, duration(budget.seconds))],
      ["At once", count(concurrency, "task")],
      ["Workspace", workspace && dotted(code(workspace), isolate === "clone" && "cloned for each task")],
      ["Servers", servers ? codes(servers) || "None" : "All"],
      ["Allows", codes(gates.allow)],
      ["Asks about", codes(gates.ask)],
      ["Denies", codes(gates.deny)],
      ["Rules", codes(gates.rules.map(ruleInWords))],
      ["Other writes", gates.default === "ask" ? "Ask first" : "Denied"],
      ["Verified by", verify && dotted(code(verify.command), verify.rubric && "a rubric", verify.schema && "a schema")],
      ["Notes", agent.notes && latestNotes(agent)],
    ]),
  ];
}

function ruleInWords({ verdict, tool, where }) {
  const tests = Object.entries(where).flatMap(([argument, matcher]) =>
    Object.entries(matcher).map(([kind, value]) => value !== null && `${argument} ${kind} ${JSON.stringify(value)}`),
  );
  return [`${verdict} ${tool}`, ...tests.filter(Boolean)].join(", ");
}

function latestNotes({ name: agent, notes }) {
  const lines = notes.map(({ name, text }) => h("small", h("b", exact(name)), " ", text));
  return [h("div.what", lines), link("notes", { agent }, notes.length ? "Its notes" : "None yet")];
}
