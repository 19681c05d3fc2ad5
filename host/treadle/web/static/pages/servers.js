// The MCP servers as one agent sees them: their state, their tools and each tool's gate.

import { get } from "../api.js";
import { exact, h, show, sync, syncByKey } from "../dom.js";
import { compact, count } from "../format.js";
import { poll, refresh } from "../polling.js";
import { badge, code, codes, dotted, empty, heading, notice } from "../widgets.js";
import { itemCard, otherProblems } from "./items.js";

export function serversPage({ signal }) {
  const [list, nothing] = [h("div.stack"), h("div")];
  const problems = otherProblems(signal, ({ about }) => about === "server");
  const agent = h("select", { "aria-label": "As seen by the agent", onchange: refresh, hidden: true });
  let tools = null; // Listing them may start servers, so it is done only while a list is open.

  function draw(servers) {
    const troubledFirst = servers.toSorted((a, b) => isTroubled(b) - isTroubled(a));
    syncByKey(
      list,
      troubledFirst,
      ({ name }) => name,
      (server) => serverCard(server, () => tools),
    );
    show(nothing, !servers.length, drawNothing);
    problems.setShown(servers.flatMap(({ error, file_error }) => [error, file_error]));
  }

  poll(signal, 4, async () => {
    const names = (await get("agents", {}, signal)).items.map(({ name }) => name);
    sync(agent, names, (value) => h("option", { value }, `Agent: ${value}`));
    agent.hidden = names.length < 2;
    const query = { agent: agent.value };
    const { items } = names.length ? await get("servers", query, signal) : { items: [] };
    draw(items);
    tools = list.querySelector(".gates[open]") && (await get("tools", query, signal)).items;
    draw(items);
  });
  return [heading("Servers", agent), problems.element, list, nothing];
}

const isTroubled = ({ status, file_error }) => status === "failed" || Boolean(file_error);

function drawNothing() {
  return h("div.card", empty("This agent has no servers.", "Add one with ", code("treadle servers add"), "."));
}

function serverCard({ name }, latestTools) {
  const [tools, stderr] = [h("ul.tools"), h("pre.output", { tabindex: 0 })];
  const gates = h("details.gates", { ontoggle: refresh }, h("summary", "What each does, and its gate"), tools);
  const log = h("details", h("summary", "Its latest stderr"), h("div.folded", stderr));
  const card = itemCard(name, { marks, aside, summary }, gates, log);

  function update({ stderr: text, ...server }) {
    card.update(server);
    [gates.hidden, log.hidden] = [!server.tools.length, !text && !log.open];
    if (stderr.textContent !== text) stderr.textContent = text;
    sync(tools, latestTools()?.filter((tool) => tool.server === name) ?? [], drawTool);
  }

  return { element: card.element, update };
}

const marks = ({ status, file_error }) => [badge(status), file_error && badge("file has a mistake", "bad")];

function aside({ tools, tokens, restarts }) {
  const cost = tokens > 0 && `about ${compact(tokens)} tokens a request`;
  return dotted(count(tools.length, "tool"), cost, restarts > 0 && count(restarts, "restart"));
}

function summary({ status, error, file_error, warnings, tools }) {
  return [
    [file_error, error].map((text) => text && notice("bad", text)),
    warnings.map((warning) => notice("warn", warning)),
    status === "idle" && h("small", "It starts when a task needs it."),
    codes(tools),
  ];
}

const drawTool = ({ name, verdict, description }) => h("li", code(name), badge(verdict), h("p", exact(description)));
