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

  function choose(files) {
    [chosen, picker.value] = [files, ""];
    names.value = chosen.map(({ name }) => name).join(", ");
    names.dispatchEvent(new Event("input", { bubbles: true }));
    draw();
  }

  function draw() {
    const labels = chosen.map(({ name, size }, n) => [n, `${name} (${bytes(size)}) ×`]);
    const chip = ([n, label]) =>
      h("button.chip", { type: "button", title: "Remove", onclick: () => choose(chosen.toSpliced(n, 1)) }, label);
    sync(list, labels, chip);
    show(lost, !chosen.length && names.value, (text) => notice("warn", `Attach these again after the reload: ${text}`));
  }

  async function read() {
    const size = chosen.reduce((sum, file) => sum + file.size, 0);
    if (chosen.length > MAX_FILES || size > MAX_BYTES) {
      throw new Refusal(`A task takes up to ${MAX_FILES} files, of ${bytes(MAX_BYTES)} together. Remove some.`);
    }
    return Promise.all(chosen.map(async (file) => ({ name: file.name, data: await base64(file) })));
  }

  const element = h("div.stack", field("Attachments", picker), list, lost);
  return { element, names, draw, read, clear: () => (chosen = []) };
}

function base64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(file.size ? reader.result.slice(reader.result.lastIndexOf(",") + 1) : "");
    reader.onerror = () => reject(new Refusal(`${file.name} cannot be read. Remove it, and attach it again.`));
    reader.readAsDataURL(file);
  });
}
