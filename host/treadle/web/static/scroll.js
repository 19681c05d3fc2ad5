// Back, Forward and a reload return to the same place. The browser cannot do it, since a page fills in after it opens.

import { $ } from "./dom.js";

history.scrollRestoration = "manual";

/** Call it when a page has been opened. `signal` fires when that is left, while it is still on the screen. */
export function restoreScroll(signal) {
  if (!history.state?.entry) history.replaceState({ entry: `scroll ${Date.now()} ${Math.random()}` }, "");
  const { entry } = history.state;
  const wanted = Number(sessionStorage.getItem(entry));
  const remember = () => sessionStorage.setItem(entry, scrollY);
  signal.addEventListener("abort", remember);
  addEventListener("pagehide", remember, { signal });
  scrollTo(0, 0);
  if (wanted) holdAt(wanted, signal);
}

/** The parts of a page arrive in any order, so the place is held until the person does something. */
function holdAt(top, signal) {
  const growth = new ResizeObserver(() => scrollTo(0, top));
  const release = () => growth.disconnect();
  growth.observe($("main"));
  setTimeout(release, 5000);
  signal.addEventListener("abort", release);
  for (const type of ["wheel", "pointerdown", "keydown"]) addEventListener(type, release, { signal, passive: true });
}
