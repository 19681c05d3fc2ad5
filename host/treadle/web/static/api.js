// Talking to the daemon. Every address is relative, so a proxy may add a prefix.

import { NoAnswer, Refusal } from "./errors.js";
import { refresh } from "./polling.js";
import { identity, pass, setIdentity, signOut } from "./session.js";

// A daemon that hangs must not leave old figures standing as if they were current.
const GET_MS = 20_000;
const POST_MS = 90_000;
const GATEWAY_ERRORS = [502, 504];

export async function request(path, { query = {}, headers, ...options } = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  const response = await fetch(search ? `${path}?${search}` : path, {
    ...options,
    headers: { ...headers, ...(pass() && { Authorization: `Bearer ${pass()}` }) },
  }).catch(unreachable);
  if (response.ok) return response;
  if (response.status === 401) await signOut();
  if (GATEWAY_ERRORS.includes(response.status)) throw new NoAnswer();
  const body = await response.json().catch(() => ({}));
  throw new Refusal(
    body.plain ?? body.error ?? `The daemon answered ${response.status}. See its log.`,
    response.status,
  );
}

export async function get(path, query, signal) {
  const [answer] = await Promise.all([getJson(path, query, signal), identify()]);
  return answer;
}

/** With a `key`, the daemon acts on it once, however often it is sent. */
export async function post(path, body = {}, key = null) {
  const options = { method: "POST", body: JSON.stringify(body), headers: key && { "Idempotency-Key": key } };
  try {
    const response = await request(`v1/${path}`, { ...options, signal: AbortSignal.timeout(POST_MS) });
    return await response.json().catch(unreachable);
  } catch (error) {
    if (!(error instanceof NoAnswer)) throw error;
    const advice = key ? "Send it again: it will not be done twice." : "Check before you try again.";
    throw new NoAnswer(`No answer came from the daemon, so this may or may not have reached it. ${advice}`);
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

export const bytesOf = async (path, headers) =>
  (await request(`v1/${path}`, { headers })).arrayBuffer().catch(unreachable);

async function getJson(path, query, signal) {
  const inTime = AbortSignal.any([AbortSignal.timeout(GET_MS), ...(signal ? [signal] : [])]);
  return (await request(`v1/${path}`, { query, signal: inTime })).json().catch(unreachable);
}

let [asking, identifiedBy] = [null, null];

/** Again whenever the pass changes, as when someone signs in from another tab. */
function identify() {
  if (identity() && pass() === identifiedBy) return null;
  const shown = pass();
  asking ??= getJson("whoami")
    .then((found) => {
      setIdentity(found);
      identifiedBy = shown;
    })
    .finally(() => (asking = null));
  return asking;
}

function unreachable(error) {
  throw error.name === "AbortError" ? error : new NoAnswer();
}
