// Spend against the daily cap, and over time. Both come from one answer, so they cannot differ.

import { get } from "../api.js";
import { chart } from "../chart.js";
import { h, show } from "../dom.js";
import { number, usd } from "../format.js";
import { poll, refresh } from "../polling.js";
import { onStatus } from "../status.js";
import { capGauge, card, link } from "../widgets.js";

const HOUR_MS = 3_600_000;
const PERIODS = { 1: "24 hours", 7: "7 days", 30: "30 days" };

export function spendCards(signal) {
  const [standing, tallies] = [h("div"), h("div")];
  const options = Object.entries(PERIODS).map(([value, words]) => h("option", { value }, words));
  const period = h("select", { "aria-label": "Period", onchange: refresh }, options);
  const { element: figure, draw } = chart("Dollars", usd);

  const pause = () => (period.value === "1" ? 4 : 15);
  poll(signal, pause, async () => {
    const days = +period.value;
    const spend = await get("spend", { days: days === 1 ? 1 : days + 1 }, signal); // One more, for time zones.
    const { last_24_hours, by_hour, ...rest } = spend;
    show(standing, rest, drawStanding);
    const points = days === 1 ? byHour(last_24_hours) : byDay(by_hour, days);
    const total = days === 1 ? spend.usd : points.reduce((sum, { value }) => sum + value, 0);
    const since = days === 1 ? "this time yesterday" : points[0].label;
    const estimated = points.reduce((sum, point) => sum + point.estimated, 0);
    const doubt = estimated ? `, ${usd(estimated)} of it estimated` : "";
    draw(points, total ? `${usd(total)} since ${since}${doubt}` : "Nothing was spent");
  });
  onStatus(signal, (status) => {
    show(tallies, status && { ...status.tasks, failed: status.needs_you.counts.failed }, drawTallies);
  });

  return h(
    "div.spend",
    card("Last 24 hours", h("div.body.standing", standing, tallies)),
    h("section.card", h("header", h("h2", "Spend over time"), period), h("div.body", figure)),
  );
}

function drawStanding(spend) {
  const reserved = spend.reserved_usd > 0 && `, after ${usd(spend.reserved_usd)} reserved for calls under way`;
  return h("div.cap", capGauge("Spent", spend), h("small", `${usd(spend.left_usd)} left under the cap`, reserved));
}

function drawTallies(counts) {
  const tally = (status) => link("tasks", { status }, h("b", number(counts[status])), status);
  return h("div.tallies", ["running", "queued", "waiting", "escalated", "failed"].map(tally));
}

/** The first and last are parts of an hour. Where the daemon's clock differs from ours, they take in the rest. */
function byHour(rows) {
  const first = (Math.floor(Date.now() / HOUR_MS) - 24) * HOUR_MS;
  const points = Array.from({ length: 25 }, (_, n) =>
    point(new Date(first + n * HOUR_MS).toLocaleString([], { weekday: "short", hour: "2-digit", minute: "2-digit" })),
  );
  for (const row of rows) add(points[Math.max(0, Math.min((new Date(row.hour) - first) / HOUR_MS, 24))], row);
  return points;
}

function byDay(rows, days) {
  const points = new Map();
  for (let back = days - 1; back >= 0; back--) {
    const day = new Date();
    day.setDate(day.getDate() - back);
    points.set(day.toDateString(), point(day.toLocaleDateString([], { month: "short", day: "numeric" })));
  }
  for (const row of rows) add(points.get(new Date(row.hour).toDateString()), row);
  return [...points.values()];
}

const point = (label) => ({ label, value: 0, estimated: 0 });

function add(to, row) {
  if (!to) return;
  to.value += row.usd;
  to.estimated += row.estimated_usd;
}
