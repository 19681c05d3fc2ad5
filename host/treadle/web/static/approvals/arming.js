// A button that grants something is inert for a moment after it appears or moves, so no tap lands on it by chance.

const ARMING_MS = 500;
const SLACK_PIXELS = 2;

const watched = new Map(); // button -> {x, y, timer}

export function armed(button) {
  button.disabled = true;
  watched.set(button, { x: NaN, y: NaN });
  button.addEventListener("click", (event) => rearmIfMoved(button) && event.preventDefault());
  return button;
}

/** Whether it had moved on the page. Scrolling is the person's own doing, and does not count. */
function rearmIfMoved(button) {
  const [last, { left, top }] = [watched.get(button), button.getBoundingClientRect()];
  const [x, y] = [left + scrollX, top + scrollY];
  if (Math.abs(x - last.x) <= SLACK_PIXELS && Math.abs(y - last.y) <= SLACK_PIXELS) return false;
  button.disabled = true;
  clearTimeout(last.timer);
  watched.set(button, { x, y, timer: setTimeout(() => (button.disabled = false), ARMING_MS) });
  return true;
}

function checkAll() {
  for (const [button, { timer }] of watched) {
    if (button.isConnected) rearmIfMoved(button);
    else if (timer) watched.delete(button);
  }
}

const changes = { subtree: true, childList: true, attributeFilter: ["open", "hidden"] };
new MutationObserver(checkAll).observe(document.body, changes);
addEventListener("resize", checkAll);
