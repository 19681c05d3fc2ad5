// Reading a task's journal into its timeline: the end first, then live, and earlier parts on request.

import { events, get } from "../api.js";
import { $, fill, h } from "../dom.js";
import { hasEnded } from "../format.js";
import { form } from "../forms.js";
import { poll, refresh } from "../polling.js";
import { card } from "../widgets.js";
import { stepsOf, Timeline } from "./timeline.js";

const TAIL_EVENTS = 120;
const EARLIER_EVENTS = 600;

/**
 * `latest()` gives the task as last seen. `onShown` is called once, when the end of the journal is on the page.
 * `onEvent` is given each event in order, and a `timeline_begins` whenever they are about to be given afresh.
 */
export function journalCard(latest, signal, onShown, onEvent) {
  const { id, events: total, usage } = latest();
  const holder = h("div");
  const earlier = form(loadEarlier, h("button", "Show earlier steps"));
  let [start, loaded, timeline] = [Math.max(total - TAIL_EVENTS, 0), [], null];
  let stepsBefore = 0;

  async function loadTail() {
    const delegated = start ? get("tasks", { parent: id, limit: 1000 }, signal) : { items: [] };
    const [tail, children] = await Promise.all([read(id, start, total - start, signal), delegated]);
    // Steps are numbered backwards from the task's count, which takes in those of its children that have ended.
    const theirs = children.items.reduce((sum, child) => sum + (hasEnded(child) ? child.usage.steps : 0), 0);
    [loaded, stepsBefore] = [tail, start && usage.steps - theirs - stepsIn(tail)];
    rebuild();
    onShown();
  }

  function tell(event) {
    timeline.add(event);
    onEvent(event);
  }

  function rebuild() {
    const shorter = timeline;
    timeline = new Timeline(id, stepsBefore);
    for (const event of [{ type: "timeline_begins" }, ...loaded]) tell(event);
    if (shorter) timeline.takeOverFrom(shorter);
    earlier.hidden = !start;
    fill(holder, timeline.element);
  }

  async function loadEarlier() {
    const after = Math.max(start - EARLIER_EVENTS, 0);
    const older = await read(id, after, start - after, signal);
    [start, loaded, stepsBefore] = [after, [...older, ...loaded], stepsBefore - stepsIn(older)];
    rebuild();
  }

  async function follow() {
    // A browser allows a host six connections, so a tab out of view gives its own up.
    const inView = new AbortController();
    const stop = () => inView.abort();
    document.addEventListener("visibilitychange", stop, { signal: inView.signal });
    signal.addEventListener("abort", stop, { signal: inView.signal });
    timeline.restartLiveText();
    try {
      for await (const batch of events(id, { after: start + loaded.length, follow: 1, live: 1 }, inView.signal)) {
        const keepUp = isAtEnd() && !$(".approval:not(.closed)"); // Scrolling would move its buttons.
        for (const event of batch) {
          if (event.seq) loaded.push(event);
          tell(event);
        }
        if (keepUp) scrollTo(0, document.documentElement.scrollHeight);
        if (batch.some(({ type }) => type === "stopped" || type === "run_started")) refresh();
      }
    } finally {
      stop();
    }
  }

  earlier.hidden = true;
  poll(signal, 0.5, async (recovered) => {
    if (!timeline) await loadTail();
    recovered();
    const { status, events: known } = latest();
    const active = ["queued", "running"].includes(status) && known >= start + loaded.length;
    if (!document.hidden && (active || known > start + loaded.length)) await follow();
  });
  return card("Timeline", h("div.body.stack", earlier, holder));
}

export async function read(id, after, limit, signal) {
  const batches = [];
  for await (const batch of events(id, { after, limit }, signal)) batches.push(batch);
  return batches.flat();
}

const isAtEnd = () => scrollY > 0 && innerHeight + scrollY > document.documentElement.scrollHeight - 120;
const stepsIn = (some) => some.reduce((sum, event) => sum + stepsOf(event), 0);
