// Numbers, times and reasons in words.

export const number = (value) => value.toLocaleString("en");
export const count = (n, noun, plural = `${noun}s`) => `${number(n)} ${n === 1 ? noun : plural}`;
export const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 }).format;

export function usd(value) {
  if (value > 0 && value < 0.0001) return "<$0.0001";
  const digits = value > 0 && value < 0.01 ? 4 : value < 0.1 ? 3 : 2;
  const least = digits === 4 ? 4 : 2;
  return `$${value.toLocaleString("en", { minimumFractionDigits: least, maximumFractionDigits: digits })}`;
}

export function bytes(n) {
  if (n < 1e3) return count(n, "byte");
  return n < 1e6 ? `${Math.ceil(n / 1e3)} kB` : `${(n / 1e6).toFixed(1)} MB`;
}

export function duration(seconds) {
  if (seconds < 10) return `${+seconds.toFixed(1)} s`;
  const [minutes, rest] = [Math.floor(seconds / 60), Math.floor(seconds % 60)];
  if (seconds < 3600) return [minutes && `${minutes} min`, rest && `${rest} s`].filter(Boolean).join(" ");
  return seconds < 172_800 ? `${+(seconds / 3600).toFixed(1)} h` : `${Math.round(seconds / 86_400)} days`;
}

export function relative(time) {
  const seconds = (Date.now() - new Date(time)) / 1000;
  const size = Math.abs(seconds);
  if (size < 60) return seconds < -5 ? "within a minute" : "just now";
  const unit = size < 3600 ? 60 : size < 172_800 ? 3600 : 86_400;
  const span = duration((seconds < 0 ? Math.round : Math.floor)(size / unit) * unit); // The past as the CLI rounds it.
  return seconds < 0 ? `in ${span}` : `${span} ago`;
}

/** Such as "Fri, Jan 1, 03:00 AM UTC". In the browser's time zone, unless another is named. */
export function clockTime(time, timeZone) {
  const parts = { weekday: "short", month: "short", day: "numeric", hour: "2-digit", minute: "2-digit" };
  return new Date(time).toLocaleString([], { ...parts, timeZone, timeZoneName: "short" });
}

export const firstLine = (text) => text.trim().split("\n", 1)[0].slice(0, 200);

export const hasEnded = ({ status }) => ["done", "failed", "cancelled", "escalated"].includes(status);

/** Whether it is a trial that an eval or a replay started. No real trigger has a colon in its name. */
export const isTrial = ({ trigger }) => Boolean(trigger?.includes(":"));

const REASONS = new Map([
  ["steps", "Used all of its steps"],
  ["tokens", "Used all of its tokens"],
  ["usd", "Reached its spending limit"],
  ["seconds", "Ran out of time"],
  ["stuck", "Kept repeating itself"],
  ["unverified", "Did not pass verification"],
  ["outcome_unknown", "A write was cut off, and may have run"],
  ["gave_up", "Gave up, and says why"],
  ["interrupted", "Was interrupted"],
  ["daily_usd", "Held by the daily cap"],
  ["delegate", "Waiting for its delegated tasks"],
  ["key", "Waiting for an earlier task with the same key"],
  ["wait", "Sleeping"],
]);

/** For a task, or an event that holds or stops one. These two kinds of hold give their reason in words. */
export function why({ status, reason, hold }) {
  if (!reason) return "";
  if (hold === "provider" || hold === "config") return `Waiting for the ${reason}`;
  if (status === "waiting") return reason === "question" ? "Has a question" : `Needs ${reason}`;
  if (status === "failed") return reason;
  if (status === "cancelled") return reason[0].toUpperCase() + reason.slice(1);
  return REASONS.get(reason) ?? reason;
}
