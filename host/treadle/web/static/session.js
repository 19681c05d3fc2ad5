// Who is signed in, what they may do, and signing out. The daemon enforces roles; the page only hides what would fail.

import { $, fill, h } from "./dom.js";

const PASS = `treadle-pass ${location.pathname}`;
const WANTED = `treadle-wanted ${location.pathname}`; // The sign-in form writes it.
const WANTED_MS = 30 * 60_000;
const LOGOUT_MS = 3000;

const ending = new AbortController();
let who = null;

export const signedOut = ending.signal;
export const pass = () => localStorage.getItem(PASS);

/** As /v1/whoami gives it. It is known by the time that any `get` has answered. */
export const identity = () => who;
export const can = (power) => who.powers.includes(power);
export const canSteer = (task) => can("administer") || (can("steer") && task.submitted_by === who.token);

/** The page was drawn for one role, so it starts afresh for another. */
export function setIdentity(found) {
  if (who && JSON.stringify(who) !== JSON.stringify(found)) location.reload();
  who = found;
}

/** The pass is forgotten first, so that this works with the daemon away. The cookie alone opens no data. */
export async function signOut() {
  if (signedOut.aborted) return;
  localStorage.removeItem(PASS);
  ending.abort();
  const again = h("button.primary", { onclick: () => location.reload() }, "Sign in");
  fill(
    document.body,
    h("main", h("div.empty", h("h1", "Signed out"), h("p", "This browser has no access now."), again)),
  );
  document.title = "Signed out · Treadle";
  const answer = await fetch("logout", { method: "POST", signal: AbortSignal.timeout(LOGOUT_MS) }).catch(() => null);
  if (answer?.ok) location.reload();
}

/** The page that someone had asked for when they were shown the form, in this tab or another. */
function takeWantedPage() {
  const wanted = JSON.parse(localStorage.getItem(WANTED));
  localStorage.removeItem(WANTED);
  return wanted && Date.now() - wanted.at < WANTED_MS ? wanted.hash : "";
}

const fresh = $("meta[name=api-pass]");
const wanted = fresh.content && takeWantedPage();
if (fresh.content) localStorage.setItem(PASS, fresh.content);
fresh.remove();
// This takes the login link, or the form's POST, out of the history.
history.replaceState(history.state, "", location.pathname + (location.hash || wanted));
addEventListener("storage", ({ key, newValue }) => key === PASS && !newValue && signOut());
