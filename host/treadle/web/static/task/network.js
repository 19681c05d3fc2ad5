// What a task's commands did through the sandbox's proxy, and the line that would allow each host that was refused.

import { exact, h, show } from "../dom.js";
import { card, code, facts, notice } from "../widgets.js";

export function networkCard() {
  const element = h("div");
  return { element, update: ({ network }) => show(element, network, draw) };
}

function draw({ reached, refused, writes }) {
  const use = facts([
    ["Reached", reached.length > 0 && code(exact(reached.join(", ")))],
    ["Writes", writes > 0 && `${writes} with credentials`],
  ]);
  return card("Network", h("div.body.stack", use, refused.map(drawRefusal)));
}

function drawRefusal({ host, reason, line }) {
  const remedy = line && [" To allow it, set this under [sandbox]: ", code(exact(line))];
  return notice("warn", "Refused ", code(exact(host)), ": ", exact(reason), ".", remedy);
}
