// Keeping a page current, and saying so when it is not.

import { $ } from "./dom.js";
import { Refusal } from "./errors.js";
import { signedOut } from "./session.js";

const RETRY_SECONDS = 2; // so that the banner goes soon after its cause, however rarely the work is due

const troubles = new Map();
const sleepers = new Set();
let refreshes = 0;

/** Make every poll run now. */
export function refresh() {
  refreshes++;
  for (const wake of sleepers) wake();
}
document.addEventListener("visibilitychange", refresh);

/**
 * Do `work` now and every few seconds, while the tab is in view, until `signal`. Its trouble shows in the banner until
 * it next succeeds, or calls the function that it is given. `seconds` may be a function of when the work began.
 */
export async function poll(signal, seconds, work) {
  for (let first = true; !signal.aborted && !signedOut.aborted; first = false) {
    const [seen, began] = [refreshes, performance.now()];
    if (first || !document.hidden) await attempt(work);
    const pause = typeof seconds === "number" ? seconds : seconds(began);
    if (seen === refreshes) await sleep(troubles.has(work) ? Math.min(pause, RETRY_SECONDS) : pause, signal);
  }
  report(work, null);
}

/** The same, until it has succeeded once. */
export function load(signal, work) {
  const done = new AbortController();
  poll(AbortSignal.any([signal, done.signal]), RETRY_SECONDS, async () => {
    await work();
    done.abort();
  });
}

async function attempt(work) {
  try {
    await work(() => report(work, null));
    report(work, null);
  } catch (error) {
    if (error.name === "AbortError" || signedOut.aborted) return;
    report(work, error instanceof Refusal ? error.message : "This page has met an error. Reload it.");
    if (!(error instanceof Refusal)) reportError(error);
  }
}

function sleep(seconds, signal) {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      sleepers.delete(wake);
      signal.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal.aborted ? 0 : seconds * 1000);
    sleepers.add(wake);
    signal.addEventListener("abort", wake);
  });
}

function report(source, message) {
  if (message) troubles.set(source, message);
  else troubles.delete(source);
  const messages = [...new Set(troubles.values())];
  const text = messages.length ? `${messages.join(" ")} What you see may be out of date.` : "";
  const banner = $("#trouble");
  if (banner && banner.textContent !== text) banner.textContent = text;
}
