// A task's budget gauges, and its context and cost by step.

import { get, poll } from "./api.js";
import { chart } from "./chart.js";
import { h, show } from "./dom.js";
import { compact, duration, number, usd } from "./format.js";
import { card, gauge } from "./widgets.js";

const MAX_COLUMNS = 60;

export function costCards(latest, signal) {
  const [gauges, cache] = [h("div.body"), h("small")];
  const [context, cost] = [chart("Context", compact), chart("Cost", usd)];
  const charts = card("By step", h("div.body.stack", context.element, cost.element, cache));
  let [seen, seconds] = [0, null];
  charts.hidden = true;

  function update() {
    const { usage, budget, usage_estimated } = latest();
    show(gauges, [usage, budget, seconds], () =>
      h(
        "div.stack",
        gauge("Cost", usage.usd, budget.usd, usd),
        gauge("Steps", usage.steps, budget.steps, number),
        gauge("Tokens", usage.tokens, budget.tokens, compact),
        seconds !== null && gauge("Running time", seconds, budget.seconds, duration),
        usage_estimated && h("small", "Some calls reported no usage, and were charged at their worst case."),
      ),
    );
  }

  // The daemon reads the whole journal for this, so the longer it takes, the less often it is asked.
  const pause = (began) => 2 + (20 * (performance.now() - began)) / 1000;
  const start = () =>
    poll(signal, pause, async () => {
      const { id, events } = latest();
      if (events === seen) return;
      const { steps, cache_hit_rate, ...account } = await get(`tasks/${id}/accounting`, {}, signal);
      [seen, seconds] = [events, account.seconds];
      update();
      charts.hidden = !steps.length;
      if (!steps.length) return;
      const peak = (some) => some.reduce((most, step) => Math.max(most, step.context), 0);
      const mean = (some) => some.reduce((sum, step) => sum + step.usd, 0) / some.length;
      context.draw(columns(steps, peak), `${compact(peak(steps))} tokens at most`);
      cost.draw(columns(steps, mean), `${usd(mean(steps))} a step`);
      cache.textContent = `${Math.round(100 * cache_hit_rate)}% of prompt tokens came from the cache.`;
    });

  return { elements: [card("Budget", gauges), charts], update, start };
}

function columns(steps, measure) {
  const width = Math.ceil(steps.length / MAX_COLUMNS);
  return Array.from({ length: Math.ceil(steps.length / width) }, (_, n) => {
    const some = steps.slice(n * width, (n + 1) * width);
    const label = some.length > 1 ? `${n * width + 1}–${n * width + some.length}` : `Step ${n * width + 1}`;
    return { label, value: measure(some) };
  });
}
