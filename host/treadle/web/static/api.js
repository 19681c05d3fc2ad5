// Talking to the daemon. Every address is relative, so a proxy may add a prefix.

/** Something to tell the person, as opposed to a fault in this code. */
export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

const PASS = `treadle-pass ${location.pathname}`;
const fresh = document.querySelector("meta[name=api-pass]");
if (fresh.content) localStorage.setItem(PASS, fresh.content);
fresh.remove();
// This takes the login link, or the form's POST, out of the history.
history.replaceState(null, "", location.pathname + location.hash);

function unreachable(error) {
  throw error.name === "AbortError" ? error : new Refusal("Cannot reach the daemon. Is it running?");
}

export async function request(path, { query = {}, headers, ...options } = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const response = await fetch(search ? `${path}?${search}` : path, {
    ...options,
    headers: { ...headers, Authorization: `Bearer ${localStorage.getItem(PASS)}` },
  }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) await signOut();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.error ?? `The daemon answered ${response.status}. See its log.`, response.status);
}

export const get = async (path, query, signal) =>
  (await request(`v1/${path}`, { query, signal })).json().catch(unreachable);

export async function post(path, body = {}, headers = {}) {
  try {
    const response = await request(`v1/${path}`, { method: "POST", body: JSON.stringify(body), headers });
    return await response.json().catch(unreachable);
  } finally {
    refresh();
  }
}

/** The events of a task, in batches as they arrive. */
export async function* events(id, query, signal) {
  const response = await request(`v1/tasks/${id}/events`, { query, signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { done, value } = await reader.read().catch(unreachable);
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield lines.map((line) => JSON.parse(line));
  }
}

export async function signOut() {
  await fetch("logout", { method: "POST" }).catch(unreachable);
  localStorage.removeItem(PASS);
  location.reload();
}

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
  for (let first = true; !signal.aborted; first = false) {
    const [seen, began] = [refreshes, performance.now()];
    try {
      if (first || !document.hidden) await work(() => report(work, null));
      report(work, null);
    } catch (error) {
      if (error instanceof Refusal) report(work, error.message);
      else if (error.name !== "AbortError") reportError(error);
    }
    if (seen === refreshes) await sleep(typeof seconds === "number" ? seconds : seconds(began), signal);
  }
  report(work, null);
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
  const [banner, text] = [document.getElementById("trouble"), [...new Set(troubles.values())].join(" ")];
  if (banner.textContent !== text) banner.textContent = text;
}
