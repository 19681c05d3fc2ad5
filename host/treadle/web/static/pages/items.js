// What the pages of servers, triggers and agents have in common.

import { h, show, sync } from "../dom.js";
import { onStatus } from "../status.js";
import { notice } from "../widgets.js";

/** A card that outlives changes. `update` redraws its header and summary; the `lasting` elements below them stay. */
export function itemCard(name, { marks, aside, summary }, ...lasting) {
  const [header, body] = [h("div.contents"), h("div")];
  const element = h("section.card", header, h("div.body.stack", body, lasting));
  const update = (item) => {
    show(header, item, () => h("header", h("h2", name), marks(item), h("small", aside(item))));
    show(body, item, () => h("div.stack", summary(item)));
  };
  return { element, update };
}

/**
 * The problems that no card shows, as when a file has never loaded. `isWanted` chooses among the daemon's.
 * `setShown` takes the texts that cards already show.
 */
export function otherProblems(signal, isWanted) {
  const element = h("div.stack");
  let [problems, shown] = [[], null];
  const draw = ({ title, detail }) => notice("bad", h("b", title), "\n", detail);
  const redraw = () =>
    shown &&
    sync(
      element,
      problems.filter(({ detail }) => !shown.includes(detail)),
      draw,
    );
  onStatus(signal, (status) => {
    if (status) problems = status.needs_you.items.filter(isWanted);
    redraw();
  });
  const setShown = (texts) => {
    shown = texts;
    redraw();
  };
  return { element, setShown };
}
