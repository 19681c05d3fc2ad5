// What a command or a tool printed: as it is, in a box of bounded height, with a way to the whole of it.

import { bytesOf } from "../api.js";
import { fill, h } from "../dom.js";
import { save } from "../downloads.js";
import { bytes } from "../format.js";
import { form } from "../forms.js";

const PAGE_BYTES = 256 * 1024;

/** `clipped` is an event's, and says where the whole of the text is kept. */
export function outputView(taskId, text, { clipped, isError } = {}) {
  const output = h(isError ? "pre.output.error" : "pre.output", { tabindex: 0 }, text);
  return h("div.stack", output, clipped && wholeOutput(taskId, clipped, output));
}

function wholeOutput(taskId, { id, size }, output) {
  const path = `tasks/${taskId}/outputs/${encodeURIComponent(id)}`;
  const decoder = new TextDecoder(); // It carries a character that a page cuts in two.
  const more = h("button", `Show the full output (${bytes(size)})`);
  let offset = 0;

  async function page() {
    const data = await bytesOf(path, { Range: `bytes=${offset}-${offset + PAGE_BYTES - 1}` });
    if (!offset) fill(output);
    offset += data.byteLength;
    output.append(decoder.decode(data, { stream: offset < size }));
    fill(more, `Show more (${bytes(size - offset)} left)`).hidden = offset >= size;
  }

  const download = async () => save(`${taskId}-${id}.txt`, await bytesOf(path));
  return form((button) => (button === more ? page() : download()), h("div.actions", more, h("button", "Download")));
}
