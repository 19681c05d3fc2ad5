// Small pieces that several pages use.

import { h } from "./dom.js";
import { clockTime, relative, usd } from "./format.js";

const TONES = {
  good: ["done", "ready", "allow", "verified", "approved", "answered", "added"],
  warn: ["waiting", "escalated", "ask", "approval", "question", "paused", "outcome unknown", "lost"],
  bad: ["failed", "deny", "denied", "error", "problem", "deleted"],
  busy: ["running", "starting"],
};

export function badge(word, tone = Object.keys(TONES).find((name) => TONES[name].includes(word))) {
  return h(`span.badge.${tone ?? "plain"}`, word);
}

/** A queued task that chose to wait is not held up, and says so. */
export const statusBadge = ({ status, hold }) => badge(hold === "wait" ? "sleeping" : status);

export const when = (time) => h("time.relative", { datetime: time, title: clockTime(time) }, relative(time));

/** For a time that people plan around: by the clock, and then how far off. */
export const due = (time, timeZone) => [
  h("time.clock", { datetime: time }, clockTime(time, timeZone)),
  " (",
  when(time),
  ")",
];

setInterval(() => {
  for (const time of document.querySelectorAll("time.relative")) time.textContent = relative(time.dateTime);
}, 20_000);

export const heading = (title, ...rest) => h("header.heading", h("h1", title), rest);
export const card = (title, ...body) => h("section.card", h("header", h("h2", title)), body);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));
export const notice = (tone, ...words) => h(`p.notice.${tone}`, words);
export const code = (text) => text && h("code", text);
export const codes = (texts) => texts?.length > 0 && h("span.codes", texts.map(code));
export const dotted = (...parts) => parts.filter(Boolean).map((part, n) => [n > 0 && " · ", part]);
export const link = (path, query, ...words) => h("a", { href: `#/${path}?${new URLSearchParams(query)}` }, words);
export const taskLink = (id, text = id.slice(0, 8)) => h("a", { href: `#/tasks/${encodeURIComponent(id)}` }, text);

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

/** `reserved` comes after what is used, and `estimated` is a part of it. */
export function gauge(label, used, limit, format, { reserved = 0, estimated = 0 } = {}) {
  const share = (value) => (limit ? Math.min(value / limit, 1) : 1);
  const part = (selector, value) => value > 0 && h(selector, { style: { width: `${share(value) * 100}%` } });
  const text = `${format(used)} of ${format(limit)}`;
  const values = { "aria-valuemax": limit, "aria-valuenow": Math.min(used, limit), "aria-valuetext": text };
  const tone = share(used) >= 0.95 ? "bad" : share(used) >= 0.8 ? "warn" : "calm";
  return h(
    "div.gauge",
    h("div", h("span", label), h("span", h("b", format(used)), ` of ${format(limit)}`)),
    h(`div.meter.${tone}`, { role: "meter", "aria-label": label, ...values }, [
      part("i", used - estimated),
      part("i.hatched", estimated),
      part("i.reserved", reserved),
    ]),
  );
}

/** The last 24 hours against a daily cap, as /v1/spend gives it. */
export function capGauge(label, { usd: spent, daily_usd, reserved_usd: reserved, estimated_usd: estimated }) {
  const note = `${usd(estimated)} of it is estimated: calls that reported no usage count at their worst case.`;
  return h(
    "div.cap",
    gauge(label, spent, daily_usd, usd, { reserved, estimated }),
    estimated > 0 && h("small.estimated", note),
  );
}
