// Choosing files to send with a new task.

import { h, show, sync } from "../dom.js";
import { Refusal } from "../errors.js";
import { bytes } from "../format.js";
import { field } from "../forms.js";
import { notice } from "../widgets.js";

const MAX_FILES = 20;
const MAX_BYTES = 25_000_000;

let chosen = []; // They outlive a look at another page. Only their names can outlive a reload.

/** `names` is an input for the draft to keep. Call `draw` once the draft has filled it in. */
export function attachmentFields() {
  const names = h("input", { type: "hidden", name: "attached" });
  const picker = h("input", { type: "file", multiple: true, onchange: () => choose([...chosen, ...picker.files]) });
  const [list, lost] = [h("div.actions"), h("div")];
  const areLost = () => !chosen.length && names.value;

  function choose(files) {
    [chosen, picker.value] = [files, ""];
    const listed = chosen.map(labelOf).join(", ");
    // The same files, chosen again after a reload, are the same draft. That may have been sent already.
    if (listed !== names.value) {
      names.value = listed;
      names.dispatchEvent(new Event("input", { bubbles: true }));
    }
    draw();
  }

  function draw() {
    const labels = chosen.map((file, n) => [n, `${labelOf(file)} ×`]);
    const chip = ([n, label]) =>
      h("button.chip", { type: "button", title: "Remove", onclick: () => choose(chosen.toSpliced(n, 1)) }, label);
    sync(list, labels, chip);
    const without = h("button.link", { type: "button", onclick: () => choose([]) }, "Go on without them");
    show(lost, areLost() && names.value, (text) => notice("warn", `Attach these again: ${text}. `, without));
  }

  async function read() {
    if (areLost()) throw new Refusal("The files were lost in a reload. Attach them again, or go on without them.");
    const size = chosen.reduce((sum, file) => sum + file.size, 0);
    if (chosen.length > MAX_FILES || size > MAX_BYTES) {
      throw new Refusal(`A task takes up to ${MAX_FILES} files, of ${bytes(MAX_BYTES)} together. Remove some.`);
    }
    return Promise.all(chosen.map(async (file) => ({ name: file.name, data: await base64(file) })));
  }

  const element = h("div.stack", field("Attachments", picker), names, list, lost);
  return { element, names, draw, read, clear: () => (chosen = []) };
}

const labelOf = ({ name, size }) => `${name} (${bytes(size)})`;

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : "");
    reader.onerror = () => reject(new Refusal(`${file.name} cannot be read. Remove it, and attach it again.`));
    reader.readAsDataURL(file);
  });
}
