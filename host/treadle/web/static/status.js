// The daemon's status, asked for once on behalf of the frame and the page.

import { get } from "./api.js";
import { poll } from "./polling.js";
import { signedOut } from "./session.js";

const OLD_MS = 8000; // as after a time out of view, or while the daemon hangs

const listeners = new Set();
let latest; // undefined until the first answer, and null while the daemon gives none
let ageing;

/** `listener` is given each status, again with `isOld` if no other follows, and null when there is no telling. */
export function onStatus(signal, listener) {
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
  if (latest !== undefined) listener(latest);
}

export function watchStatus() {
  poll(signedOut, 3, async () => {
    const status = await get("status").catch((error) => {
      tell(null);
      throw error;
    });
    tell(status);
  });
}

function tell(status) {
  latest = status;
  clearTimeout(ageing);
  if (status && !status.isOld) ageing = setTimeout(() => tell({ ...status, isOld: true }), OLD_MS);
  if (!signedOut.aborted) for (const listener of listeners) listener(latest);
}
