// The form for a new task. All of it is kept as one draft, so a task never runs with a part of what was chosen.

import { get } from "../api.js";
import { fill, h, show, sync } from "../dom.js";
import { Draft } from "../drafts.js";
import { budgetFields, field, form } from "../forms.js";
import { poll } from "../polling.js";
import { can } from "../session.js";
import { empty, heading, notice } from "../widgets.js";
import { attachmentFields } from "./attachments.js";

export function submitPage({ query, signal }) {
  const text = (name, maxlength) => h("input", { name, maxlength });
  const prompt = h("textarea.start-here", { name: "prompt", rows: 8, required: true });
  const [model, thread, workspace] = [text("model", 200), text("thread", 200), text("workspace", 4096)];
  const [agent, budget, attachments] = [agentField(describe), budgetFields(), attachmentFields()];
  const workspaceField = field("Workspace", workspace, "A full path, under one of the agent's workspaces.");
  const draft = new Draft("new", [prompt, agent.name, model, thread, workspace, attachments.names, ...budget.inputs]);
  agent.choose(query.get("agent") || agent.name.value);
  attachments.draw();

  function describe(chosen) {
    model.placeholder = chosen?.model ?? "";
    workspace.placeholder = chosen?.workspace ?? "";
    workspaceField.hidden = !chosen?.workspaces?.length && !workspace.value;
    budget.hint(chosen?.budget);
  }

  async function send() {
    const given = [model, thread, workspace].map(({ name, value }) => [name, value.trim() || null]);
    const task = { prompt: prompt.value, agent: agent.value(), budget: budget.read(), ...Object.fromEntries(given) };
    const { id } = await draft.send("tasks", { ...task, attachments: await attachments.read() });
    attachments.clear();
    if (!signal.aborted) location.hash = `#/tasks/${id}`;
  }

  const modelField = field("Model", model);
  const fields = form(
    send,
    field("What should the agent do?", prompt),
    h("div.limits.pair", agent.element, modelField),
    agent.warning,
    h("fieldset", h("legend", "Budget. What you leave empty comes from the agent."), budget.element),
    h(
      "div.limits.pair",
      field("Thread", thread, "Goes on with the agent's task of this name, if any."),
      workspaceField,
    ),
    attachments.element,
    h("div.actions", h("button.primary", "Submit task"), h("small", h("kbd", "Ctrl"), " ", h("kbd", "Enter"))),
  );
  const body = h("div.card", h("div.body", fields));

  poll(signal, 30, async () => {
    agent.offer((await get("agents", {}, signal)).items);
    modelField.hidden = !can("administer") && !model.value;
    if (!can("submit")) fill(body, empty("Your role cannot submit tasks.", "A submitter's or an admin's token can."));
  });
  return h("div.narrow.stack", heading("New task"), body);
}

/** An agent that does not exist stays chosen, with a warning. No other ever takes its place unasked. */
function agentField(onChosen) {
  const [name, warning] = [h("input", { type: "hidden", name: "agent" }), h("div")];
  const select = h("select", {
    onchange() {
      history.replaceState(history.state, "", `#/new?${new URLSearchParams({ agent: select.value })}`);
      choose(select.value);
    },
  });
  let agents = null;

  function choose(wanted) {
    if (wanted !== name.value) Object.assign(name, { value: wanted }).dispatchEvent(new Event("input"));
    draw();
  }

  function draw() {
    const known = agents?.map((one) => one.name) ?? [];
    const chosen = name.value || (agents?.length && !known.includes("default") ? known[0] : "default");
    sync(select, [...new Set([...known, chosen])], (value) => h("option", { value }, value));
    select.value = chosen;
    const words = `There is no agent "${chosen}". Choose another, or look for its file on the Agents page.`;
    show(warning, agents && !known.includes(chosen) && words, (text) => notice("bad", text));
    onChosen(agents?.find((one) => one.name === chosen));
  }

  function offer(all) {
    agents = all;
    draw();
  }

  return { element: field("Agent", select), warning, name, choose, offer, value: () => select.value };
}
