// Keyboard shortcuts. None of them approves a call.

import { $ } from "./dom.js";
import { signedOut } from "./session.js";

let leading = false; // "g" was the last key
let typedIn = null; // the field that was last typed in, until the person moves on from it

export function startKeyboard() {
  $("#shortcuts").checked = localStorage.getItem("treadle-shortcuts") !== "false";
  $("#shortcuts").onchange = ({ target }) => localStorage.setItem("treadle-shortcuts", target.checked);
  $("#help").onclick = () => $("#keys").showModal();
  addEventListener("keydown", onKey, { signal: signedOut });
  addEventListener("input", ({ target }) => (typedIn = target));
  for (const type of ["pointerdown", "hashchange", "submit"]) addEventListener(type, () => (typedIn = null));
}

function onKey(event) {
  const { key, target, ctrlKey, metaKey, altKey } = event;
  if (key === "Escape" || key === "Tab") typedIn = null;
  if (key === "Enter" && (ctrlKey || metaKey)) return target.closest("textarea")?.form.requestSubmit();
  if (isTyping(target) || ctrlKey || metaKey || altKey || !$("#shortcuts").checked) return;
  const action = actionOf(key);
  leading = key === "g";
  if (!action) return;
  event.preventDefault();
  action();
}

/** Someone whose field has gone from under them, as when an approval expires, is still typing. */
const isTyping = (target) => target.closest("input, textarea, select, dialog") || typedIn?.checkVisibility() === false;

function actionOf(key) {
  const place = leading && [...document.querySelectorAll("nav a")].find((link) => link.dataset.key === key);
  if (place) return () => place.click();
  return {
    n: () => $("#new:not(.withheld)")?.click(),
    "?": () => $("#keys").showModal(),
    "/": $("[type=search]") && (() => $("[type=search]").focus()),
    j: () => move(1),
    k: () => move(-1),
  }[key];
}

function move(by) {
  const rows = [...document.querySelectorAll("main a.title, main summary")].filter((row) => row.checkVisibility());
  rows[Math.max(rows.indexOf(document.activeElement) + by, 0)]?.focus();
}
