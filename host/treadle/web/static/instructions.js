// Instruction files that tasks pass over because a task may have written them: their whole text, and accepting it.

import { get, post } from "./api.js";
import { armed } from "./approvals/arming.js";
import { exact, h, show, sync } from "./dom.js";
import { Refusal } from "./errors.js";
import { form } from "./forms.js";
import { can } from "./session.js";
import { code, notice, taskLink } from "./widgets.js";

/** `look(path)` shows what is passed over in that workspace. The element is hidden while there is nothing. */
export function instructionsCard(signal) {
  const [list, fault] = [h("div.stack"), h("div")];
  const why = "A task may have changed these, so no task is given them until a person has read and accepted them.";
  const body = h("div.body.stack", h("small", why), fault, list);
  const element = h("section.card.attention", { hidden: true }, h("header", h("h2", "Instructions passed over")), body);

  async function look(path) {
    const { items = [], error } = await get("instructions", { path }, signal).catch(asAnswer);
    sync(list, items, (item) => drawItem(item, () => look(path)));
    show(fault, error, (text) => notice("warn", text));
    element.hidden = !items.length && !error;
  }

  return { element, look };
}

/** As when a file is being changed, or the token is limited to agents, to none of which a folder belongs. */
function asAnswer(error) {
  if (!(error instanceof Refusal && error.status < 500)) throw error;
  return { error: error.message };
}

function drawItem({ path, version, task_id, files }, lookAgain) {
  async function accept() {
    await post("instructions/accept", { path, version }).finally(lookAgain);
  }
  const drawFile = (file) => [
    (file.note || file.path !== path) && h("small", code(exact(file.path)), file.note && ` (${file.note})`),
    file.text && h("pre.exact", exact(file.text.replaceAll("\r\n", "\n"))),
  ];
  return h(
    "div.stack.instruction",
    h("p", code(exact(path)), task_id && h("small", " · perhaps by task ", taskLink(task_id))),
    files.map(drawFile),
    can("administer") && form(accept, h("div.actions", armed(h("button", "Accept this version")))),
  );
}
