// The model's words, or a tool's progress, as they stream in. They are not stored, and give way to the event that is.

import { fill, h } from "../dom.js";

const MAX_PROGRESS_LINES = 40;
// Others, such as a person's message, may come at any moment and leave the stream going.
const ENDS_A_STREAM = new Set(
  "model_called model_replied model_failed tool_finished command_finished checked run_cut held stopped".split(" "),
);

export class LiveText {
  element = h("pre.live", { hidden: true });

  see({ type, text }) {
    if (ENDS_A_STREAM.has(type)) fill(this.element).hidden = type !== "model_called";
    if (type === "live_text") this.#append(text);
    if (type === "live_progress") {
      this.#append(`${text}\n`);
      if (this.element.childNodes.length > MAX_PROGRESS_LINES) this.element.firstChild.remove();
    }
  }

  /** Each new connection is sent the model's words from their beginning. */
  restart() {
    fill(this.element);
  }

  #append(text) {
    this.element.append(text);
    this.element.hidden = false;
  }
}
