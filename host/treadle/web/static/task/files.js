// The files that a task delivered, and those that it was given.

import { bytesOf } from "../api.js";
import { exact, h, show } from "../dom.js";
import { save } from "../downloads.js";
import { bytes } from "../format.js";
import { form } from "../forms.js";
import { card, dotted } from "../widgets.js";

export function filesCard() {
  const element = h("div");
  const update = ({ id, files, attachments }) =>
    show(element, files.length + attachments.length > 0 && { id, files: [...files, ...attachments] }, draw);
  return { element, update };
}

function draw({ id, files }) {
  const row = ({ id: fileId, name, size, path }) => {
    const download = async () => save(name, await bytesOf(`tasks/${id}/files/${encodeURIComponent(fileId)}`));
    const about = dotted(bytes(size), path ? ["delivered from ", exact(path)] : "attached");
    const button = h("button", { "aria-label": `Download ${name}` }, "Download");
    return h("li.file", form(download, h("div.what", h("b", exact(name)), h("small", about)), button));
  };
  return card("Files", h("ul.rows", files.map(row)));
}
