// The frame around the pages: the counts in the navigation, who is signed in, and the theme.

import { $, fill } from "./dom.js";
import { startKeyboard } from "./keyboard.js";
import { countInTitle, startRouter } from "./router.js";
import { can, identity, signOut } from "./session.js";
import { onStatus, watchStatus } from "./status.js";

function showStatus(status) {
  if (!status) return;
  const { total, counts } = status.needs_you;
  fill($("#needed"), total).hidden = !total;
  fill($("#waiting"), counts.approval).hidden = !counts.approval;
  countInTitle(counts.approval);
  fill($("#about"), `Treadle ${status.version}`, status.draining && " · shutting down");
  const { token, role, agents } = identity();
  fill($("#who"), token && `Signed in as ${token} (${role}${agents ? ` for ${agents.join(", ")}` : ""})`);
  $("#new").classList.toggle("withheld", !can("submit"));
}

function setTheme(theme) {
  document.documentElement.style.colorScheme = $("#theme").value = theme;
  localStorage.setItem("treadle-theme", theme);
}

setTheme(localStorage.getItem("treadle-theme") ?? "");
$("#theme").onchange = ({ target }) => setTheme(target.value);
$("#skip").onclick = () => $("main").focus();
$("#logout").onclick = () => {
  sessionStorage.clear(); // The next person at this browser must not find this one's drafts.
  signOut();
};
onStatus(new AbortController().signal, showStatus);
startKeyboard();
startRouter();
watchStatus();
