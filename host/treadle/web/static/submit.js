// The form for a new task.

import { get, poll, post } from "./api.js";
import { h, sync } from "./dom.js";
import { budgetFields, field, form, heading } from "./widgets.js";

let draft = ""; // It outlives a look at another page.

export function submitPage({ query, signal }) {
  const prompt = h("textarea.start-here", { rows: 8, required: true, oninput: () => (draft = prompt.value) }, draft);
  const [agent, model, budget] = [h("select", { onchange: hint }), h("input", { maxlength: 200 }), budgetFields()];
  let [agents, sent, key] = [[], null, null];

  function hint() {
    const chosen = agents.find(({ name }) => name === agent.value);
    model.placeholder = chosen?.model ?? "";
    if (chosen) budget.hint(chosen.budget);
  }

  async function send() {
    const task = { prompt: prompt.value, agent: agent.value || query.get("agent"), budget: budget.read() };
    task.model = model.value.trim() || null;
    // Sending the same thing again, after an answer that was lost, must not start it twice.
    if (sent !== JSON.stringify(task)) [sent, key] = [JSON.stringify(task), crypto.getRandomValues(new Uint32Array(4))];
    const { id } = await post("tasks", task, { "Idempotency-Key": key.join("-") });
    draft = "";
    location.hash = `#/tasks/${id}`;
  }

  poll(signal, 30, async () => {
    const chosen = agent.value || query.get("agent") || "default";
    agents = (await get("agents", {}, signal)).items;
    const names = agents.map(({ name }) => name);
    sync(agent, names, (value) => h("option", { value, selected: value === chosen }, value));
    hint();
  });

  const fields = form(
    send,
    field("What should the agent do?", prompt),
    h("div.limits.pair", field("Agent", agent), field("Model", model)),
    h("fieldset", h("legend", "Budget. What you leave empty comes from the agent."), budget.element),
    h("div.actions", h("button.primary", "Submit task"), h("small", h("kbd", "Ctrl"), " ", h("kbd", "Enter"))),
  );
  return h("div.narrow.stack", heading("New task"), h("div.card", h("div.body", fields)));
}
