// A task's budget gauges, and its context and cost by step.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { h, show } from "../dom.js";
import { compact, duration, number, usd } from "../format.js";
import { poll } from "../polling.js";
import { card, gauge } from "../widgets.js";

const MAX_COLUMNS = 60;
const ESTIMATED = "The cost is estimated: some calls reported no usage, and were charged at their worst case.";

/** Call `start` once the timeline is on the page, since the accounting is the slower of the two. */
export function costCards(latest, signal) {
  const [gauges, cache] = [h("div.body"), h("small")];
  const [context, cost] = [chart("Context", compact), chart("Cost", usd)];
  const charts = card("By step", h("div.body.stack", context.element, cost.element, cache));
  let account = null; // with the task's `events` and `status` when it was read, and the time of that
  charts.hidden = true;

  /** The daemon counts the step that is under way. Between its answers, we go on counting. */
  function runningSeconds() {
    const running = account.status === "running" && latest().status === "running";
    return account.seconds + (running ? Math.floor((performance.now() - account.readAt) / 1000) : 0);
  }

  function update() {
    const { usage, budget, usage_estimated } = latest();
    const estimated = account?.steps.reduce((sum, step) => sum + step.usd * step.estimated, 0) ?? 0;
    show(gauges, { usage, budget, usage_estimated, estimated, seconds: account && runningSeconds() }, drawGauges);
  }

  async function readAccount() {
    const { id, events, status } = latest();
    if (events === account?.events) return;
    account = { ...(await get(`tasks/${id}/accounting`, {}, signal)), events, status, readAt: performance.now() };
    update();
    const { steps, cache_hit_rate } = account;
    charts.hidden = !steps.length;
    if (!steps.length) return;
    const peak = (some) => some.reduce((most, step) => Math.max(most, step.context), 0);
    const mean = (some) => some.reduce((sum, step) => sum + step.usd, 0) / some.length;
    const guessed = (some) => mean(some.map((step) => ({ usd: step.usd * step.estimated })));
    context.draw(columns(steps, peak), `${compact(peak(steps))} tokens at most`);
    cost.draw(columns(steps, mean, guessed), `${usd(mean(steps))} a step`);
    cache.textContent = `${Math.round(100 * cache_hit_rate)}% of prompt tokens came from the cache.`;
  }

  // The daemon reads the whole journal for this, so the longer it takes, the less often it is asked.
  const pause = (began) => 1.5 + (20 * (performance.now() - began)) / 1000;
  const start = () => poll(signal, pause, readAccount);
  return { element: h("div.stack", card("Budget", gauges), charts), update, start };
}

function drawGauges({ usage, budget, usage_estimated, estimated, seconds }) {
  return h(
    "div.stack",
    gauge("Cost", usage.usd, budget.usd, usd, { estimated }),
    usage_estimated && h("small.estimated", ESTIMATED),
    gauge("Steps", usage.steps, budget.steps, number),
    gauge("Tokens", usage.tokens, budget.tokens, compact),
    seconds !== null && gauge("Running time", seconds, budget.seconds, duration),
  );
}

function columns(steps, measure, estimatedPart) {
  const width = Math.ceil(steps.length / MAX_COLUMNS);
  return Array.from({ length: Math.ceil(steps.length / width) }, (_, n) => {
    const some = steps.slice(n * width, (n + 1) * width);
    const label = some.length > 1 ? `${n * width + 1}–${n * width + some.length}` : `Step ${n * width + 1}`;
    return { label, value: measure(some), estimated: estimatedPart?.(some) };
  });
}
