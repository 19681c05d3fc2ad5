// Servers, triggers and agents, as the config folder has them.

import { get, poll, refresh } from "./api.js";
import { exact, h, show, sync } from "./dom.js";
import { compact, count, duration, usd } from "./format.js";
import { badge, dotted, empty, facts, fold, gauge, heading, taskLink, when } from "./widgets.js";

const code = (text) => text && h("code", text);
const codes = (texts) => texts?.length && h("span.codes", texts.map(code));
const notice = (tone, text) => text && h(`p.notice.${tone}`, text);
const tasksOf = (filter) => h("a", { href: `#/tasks?${new URLSearchParams(filter)}` }, "Its tasks");
const capGauge = (cap) => cap && gauge("Last 24 hours", cap.usd, cap.daily_usd, usd, cap.reserved_usd);

function item(name, state, aside, ...body) {
  return h("section.card", h("header", h("h2", name), state, h("small", aside)), h("div.body.stack", body));
}

export function serversPage({ signal }) {
  const list = h("div.stack");
  const agent = h("select", { "aria-label": "As seen by the agent", onchange: refresh, hidden: true });
  poll(signal, 5, async () => {
    const [servers, agents] = await Promise.all([get("servers", { agent: agent.value }, signal), get("agents")]);
    const names = agents.items.filter(({ error }) => !error).map(({ name }) => name);
    sync(agent, names, (value) => h("option", { value }, `Agent: ${value}`));
    agent.hidden = names.length < 2;
    const failedFirst = servers.items.toSorted((a, b) => (b.status === "failed") - (a.status === "failed"));
    const none = () => empty("This agent has no servers.", "Add one with ", code("treadle servers add"), ".");
    if (failedFirst.length)
      sync(
        list,
        failedFirst.map((server) => [server, agent.value]),
        drawServer,
      );
    else show(list, "none", none);
  });
  return [heading("Servers", agent), list];
}

function drawServer([server, agent]) {
  const { name, status, error, tools, tokens, restarts, stderr, warnings } = server;
  const cost = tokens > 0 && `about ${compact(tokens)} tokens a request`;
  return item(
    name,
    badge(status),
    dotted(count(tools.length, "tool"), cost, restarts > 0 && count(restarts, "restart")),
    notice("bad", error),
    warnings.map((warning) => notice("warn", warning)),
    status === "idle" && h("small", "It starts when a task needs it."),
    tools.length > 0 && [codes(tools), fold("What each does, and its gate", () => toolList(name, agent))],
    stderr && fold("Its latest stderr", () => h("pre.output", { tabindex: 0 }, stderr)),
  );
}

function toolList(server, agent) {
  const list = h("ul.tools");
  const draw = ({ name, verdict, description }) => h("li", code(name), badge(verdict), h("p", exact(description)));
  get("tools", { agent }).then(
    ({ items }) =>
      sync(
        list,
        items.filter((tool) => tool.server === server),
        draw,
      ),
    (error) => list.append(h("li", notice("bad", error.message))),
  );
  return list;
}

/** A grid of agents or triggers, each with its standing against its daily cap. */
function grid(kind, signal, draw, nothing) {
  const [list, none] = [h("div.grid"), h("div")];
  poll(signal, 5, async () => {
    const [{ items }, { caps }] = await Promise.all([get(`${kind}s`, {}, signal), get("spend", { days: 1 }, signal)]);
    const capped = items.map((one) => ({ ...one, cap: caps.find((cap) => cap[kind] === one.name) }));
    sync(list, capped, draw);
    show(none, !items.length && nothing, () => h("div.card", nothing));
  });
  return [list, none];
}

export function triggersPage({ signal }) {
  const advice = ["A file in ", code("triggers.d/"), " starts tasks from a webhook, a schedule or a changed file."];
  return [heading("Triggers"), grid("trigger", signal, drawTrigger, empty("No triggers yet.", advice))];
}

function drawTrigger(trigger) {
  const { name, kind, agent, scheme, schedule, timezone, path, enabled, error, last_run, next_run, cap } = trigger;
  return item(
    name,
    [kind && badge(kind), kind && !enabled && badge("off"), error && badge("error")],
    tasksOf({ trigger: name }),
    notice("bad", error),
    facts([
      ["Agent", agent],
      ["Address", kind === "webhook" && code(`POST /hooks/${name}`)],
      ["Scheme", scheme],
      ["Schedule", schedule && dotted(code(schedule), timezone)],
      ["Watches", code(path)],
      [
        "Last run",
        last_run ? [taskLink(last_run.id, when(last_run.created_at)), " ", badge(last_run.status)] : "Never",
      ],
      ["Next run", next_run && when(next_run)],
    ]),
    capGauge(cap),
  );
}

export const agentsPage = ({ signal }) => [heading("Agents"), grid("agent", signal, drawAgent)];

function drawAgent({ name, error, model, workspace, servers, concurrency, isolate, budget, gates, verify, cap }) {
  const limits = [usd(budget.usd), count(budget.steps, "step"), `${compact(budget.tokens)} tokens`];
  const rule = ({ verdict, tool, where }) => {
    const tests = Object.entries(where).flatMap(([argument, matcher]) =>
      Object.entries(matcher).map(([kind, value]) => value !== null && `${argument} ${kind} ${JSON.stringify(value)}`),
    );
    return [`${verdict} ${tool}`, ...tests.filter(Boolean)].join(", ");
  };
  return item(
    name,
    error && badge("error"),
    dotted(tasksOf({ agent: name }), h("a", { href: `#/new?${new URLSearchParams({ agent: name })}` }, "New task")),
    notice("bad", error),
    capGauge(cap),
    facts([
      ["Model", model],
      ["Each task", dotted(...limits, duration(budget.seconds))],
      ["At once", count(concurrency, "task")],
      ["Workspace", workspace && dotted(code(workspace), isolate === "clone" && "cloned for each task")],
      ["Servers", servers ? codes(servers) || "None" : "All"],
      ["Allows", codes(gates.allow)],
      ["Asks about", codes(gates.ask)],
      ["Denies", codes(gates.deny)],
      ["Rules", codes(gates.rules.map(rule))],
      ["Other writes", gates.default === "ask" ? "Ask first" : "Denied"],
      ["Verified by", verify && dotted(code(verify.command), verify.rubric && "a rubric", verify.schema && "a schema")],
    ]),
  );
}
