// A tool call: one line when folded; its arguments or diff, its result and its whole output when open.

import { diffView } from "../diff.js";
import { exact, fill, h } from "../dom.js";
import { badge, taskLink } from "../widgets.js";
import { argumentList, gist } from "./arguments.js";
import { outputView } from "./output.js";

const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/** `update` takes what has become known: state, preview, child, result, clipped. */
export function callView(taskId, call, known) {
  const [state, body] = [h("span"), h("div.folded")];
  const summary = h("summary", h("code.tool", exact(call.name)), h("span.gist", exact(gist(call.arguments))), state);
  const element = h("details.call", { ontoggle: () => body.firstChild || draw() }, summary, body);

  function draw() {
    if (!element.open) return;
    const { result, clipped, child } = known;
    fill(
      body,
      asked(call, known),
      child && h("p", "Delegated to task ", taskLink(child)),
      result && [
        h("small", result.is_error ? "Error" : "Result"),
        outputView(taskId, result.text, { clipped, isError: result.is_error }),
        pictures(result.images, "Tool result"),
      ],
    );
  }

  function update(news) {
    Object.assign(known, news);
    const job = known.result?.sandbox?.started;
    fill(
      state,
      job && badge(job),
      known.clipped && badge("clipped"),
      known.state && badge(known.state),
    );
    fill(body);
    draw();
  }

  update({});
  return { element, update, known };
}

export function pictures(images, alt) {
  const safe = images.filter(({ media_type }) => IMAGE_TYPES.includes(media_type));
  return safe.map(({ media_type, data }) => h("img.picture", { src: `data:${media_type};base64,${data}`, alt }));
}

/** A diff is shown only if the daemon made it from the file. The arguments alone do not say what a write replaced. */
function asked({ name, arguments: values, malformed }, { result, preview }) {
  const previewed = ["fs__write", "fs__edit"].includes(name) && preview?.startsWith("--- ") && preview;
  const diff = result?.diff || previewed;
  if (diff) return [(!result || result.is_error) && h("small", "The change that it asked for"), diffView(diff)];
  if (!values) return h("small", "The call itself is among the earlier steps.");
  return malformed ? h("pre", malformed) : argumentList(values);
}
