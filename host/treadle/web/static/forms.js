// Fields, and forms that say why they were refused.

import { fill, h } from "./dom.js";
import { Refusal } from "./errors.js";

// The first click of two may be answered before the second, which would then send again, or decide the next call.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("form button") && event.preventDefault());

export const field = (label, input, hint) => h("label.field", h("span", label), input, hint && h("small", hint));

/** A form that is sent once at a time. A refusal shows beneath it until the next try or edit. What was typed stays. */
export function form(send, ...children) {
  const problem = h("p.problem", { role: "alert" });
  const element = h("form", { oninput: () => fill(problem), onreset: () => fill(problem) }, children, problem);
  element.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    fill(problem);
    try {
      await send(event.submitter);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      fill(problem, error.message);
    } finally {
      element.ariaBusy = null;
    }
  });
  return element;
}

// With the daemon's own bounds, so that the browser can point at the field.
const LIMITS = {
  usd: ["Dollars", { min: 0, max: 1e6, step: "any" }],
  steps: ["Steps", { min: 1, max: 1e12 }],
  tokens: ["Tokens", { min: 1, max: 1e12 }],
  seconds: ["Seconds", { min: 0.001, max: 1e8, step: "any" }],
};

/** Fields for a budget. `read` gives those that are filled in, and `hint` shows what the others come to. */
export function budgetFields() {
  const inputs = Object.entries(LIMITS).map(([name, [, range]]) => h("input", { type: "number", name, ...range }));
  const fields = inputs.map((input) => field(LIMITS[input.name][0], input));
  return {
    element: h("div.limits", fields),
    inputs,
    read: () => Object.fromEntries(inputs.filter(({ value }) => value).map(({ name, value }) => [name, +value])),
    write: (totals) => inputs.forEach((input) => (input.value = totals[input.name] ?? "")),
    hint: (budget) => inputs.forEach((input) => (input.placeholder = budget?.[input.name] ?? "")),
  };
}
