// Small pieces that several pages use.

import { Refusal } from "./api.js";
import { fill, h } from "./dom.js";
import { relative } from "./format.js";

const TONES = {
  good: ["done", "ready", "allow", "verified", "approved"],
  warn: ["waiting", "escalated", "ask", "approval"],
  bad: ["failed", "deny", "denied", "error", "problem"],
  busy: ["running", "starting"],
};

export function badge(word, tone = Object.keys(TONES).find((name) => TONES[name].includes(word))) {
  return h(`span.badge.${tone ?? "plain"}`, word);
}

export const when = (time) =>
  h("time.relative", { datetime: time, title: new Date(time).toLocaleString() }, relative(time));

setInterval(() => {
  for (const time of document.querySelectorAll("time.relative")) time.textContent = relative(time.dateTime);
}, 20_000);

export const heading = (title, ...rest) => h("header.heading", h("h1", title), rest);
export const card = (title, ...body) => h("section.card", h("header", h("h2", title)), body);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const field = (label, input, hint) => h("label.field", h("span", label), input, hint && h("small", hint));
export const taskLink = (id, text = id.slice(0, 8)) => h("a", { href: `#/tasks/${encodeURIComponent(id)}` }, text);
export const dotted = (...parts) => parts.filter(Boolean).map((part, n) => [n > 0 && " · ", part]);

/** A list of [name, value], without those that have no value. */
export function facts(pairs) {
  const rows = pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]);
  return h("dl.facts", rows);
}

/** <details> whose body is built when it is first opened. */
export function fold(summary, body) {
  const details = h("details", h("summary", summary));
  details.addEventListener("toggle", () => details.append(h("div.folded", body())), { once: true });
  return details;
}

export function gauge(label, used, limit, format, reserved = 0) {
  const share = (value) => (limit ? Math.min(value / limit, 1) : 1);
  const text = `${format(used)} of ${format(limit)}`;
  const values = { "aria-valuemax": limit, "aria-valuenow": Math.min(used, limit), "aria-valuetext": text };
  const tone = share(used) >= 0.95 ? "bad" : share(used) >= 0.8 ? "warn" : "calm";
  return h(
    "div.gauge",
    h("div", h("span", label), h("span", h("b", format(used)), ` of ${format(limit)}`)),
    h(
      `div.meter.${tone}`,
      { role: "meter", "aria-label": label, ...values },
      h("i", { style: { width: `${share(used) * 100}%` } }),
      reserved > 0 && h("i.reserved", { style: { width: `${share(reserved) * 100}%` } }),
    ),
  );
}

/** A form that is sent once at a time. A refusal shows beneath it, and what was typed stays. */
export function form(send, ...children) {
  const problem = h("p.problem", { role: "alert" });
  const element = h("form", children, problem);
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

const LIMITS = { usd: "Dollars", steps: "Steps", tokens: "Tokens", seconds: "Seconds" };

/** Fields for a budget. `read` gives those that are filled in, and `hint` shows what the others come to. */
export function budgetFields(values = {}) {
  const inputs = Object.keys(LIMITS).map((name) => {
    const range = name === "usd" ? { min: 0, step: "any" } : { min: 1 };
    return h("input", { type: "number", name, value: values[name], ...range });
  });
  const fields = inputs.map((input) => field(LIMITS[input.name], input));
  return {
    element: h("div.limits", fields),
    read: () => Object.fromEntries(inputs.filter(({ value }) => value).map(({ name, value }) => [name, +value])),
    hint: (budget) => inputs.forEach((input) => (input.placeholder = budget[input.name])),
  };
}
