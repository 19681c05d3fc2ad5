// The daemon's status, asked for once on behalf of the frame and the page.

import { get } from "./api.js";
import { poll } from "./polling.js";
import { signedOut } from "./session.js";

const listeners = new Set();
let latest; // undefined until the first answer, and null while the daemon gives none

/** `listener` is given each status, or null when there is no telling. */
export function onStatus(signal, listener) {
  listeners.add(listener);
  signal.addEventListener("abort", () => listeners.delete(listener));
  if (latest !== undefined) listener(latest);
}

export function watchStatus() {
  poll(signedOut, 3, async () => {
    try {
      latest = await get("status");
    } catch (error) {
      latest = null;
      throw error;
    } finally {
      if (!signedOut.aborted) for (const listener of listeners) listener(latest);
    }
  });
}
