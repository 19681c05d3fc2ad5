// The words for each event that is one line in the timeline. Each gives {tone, words}, or nothing to pass it over.
// `said` is shown below the line, and `detail` is folded away under `label`.

import { exact, h } from "../dom.js";
import { clockTime, compact, count, duration, usd, why } from "../format.js";
import { code, dotted, link } from "../widgets.js";

const CUTS = { crash: "The daemon died here", shutdown: "The daemon was stopped here", cancel: "Cut short" };
const STOPS = { done: ["good", "Done"], failed: ["bad", "Failed"], escalated: ["warn", "Escalated"] };

const plain = (words, more) => ({ tone: "plain", words, ...more });
const warn = (words, more) => ({ tone: "warn", words, ...more });
const totals = ({ usd: dollars, steps, tokens }) =>
  `${usd(dollars)}, ${count(steps, "step")} and ${compact(tokens)} tokens`;

export const REMARKS = {
  task_prepared: ({ model, tools, system, briefing, warnings }) => [
    plain(`Started on ${model.name} with ${count(tools.length, "tool")}`, {
      label: "System prompt",
      detail: [system, briefing].filter(Boolean).join("\n\n"),
    }),
    ...warnings.map((warning) => warn(warning)),
  ],
  attachments_shown: (event) =>
    plain(`Shown ${count(event.count, "attachment")}`, {
      label: "What it was told",
      detail: event.text,
      images: event.images,
    }),
  approval_requested({ id, tool, reason, question }) {
    const review = h("a.review", { href: `#/approvals/${id}` }, question ? "Answer it" : "Review");
    if (question) return warn(["Asked a question ", review], { said: question.text });
    return warn(["Asked about ", code(exact(tool)), ` (${reason}) `, review]);
  },
  approval_decided({ decision, by, reason, always, text }) {
    if (text) return { tone: "good", words: `Answered by ${by}`, said: text };
    if (decision === "expire") return warn("Nobody decided in time");
    if (decision === "withdrawn") return plain("The question was withdrawn, since a message came first");
    const [tone, verdict] = decision === "approve" ? ["good", "Approved"] : ["bad", "Denied"];
    return { tone, words: [`${verdict} by ${by}`, always && ", for the rest of this task", reason && `: ${reason}`] };
  },
  tool_finished: ({ result, note }) => [
    result.delivered && { tone: "good", words: ["Delivered ", code(exact(result.delivered.name))] },
    note && plain([note.text ? "Kept the note " : "Forgot the note ", link("notes", {}, exact(note.name))]),
  ],
  compacted: ({ opening }) => plain("The context was compacted", { label: "How it went on", detail: opening }),
  fell_back({ role, previous, model, message, handover }) {
    const who = role === "judge" ? "The judge" : "The task";
    const words = `${who} fell back from ${previous} to ${model.name}: ${message}`;
    return warn(words, { label: "What it was told", detail: handover?.opening });
  },
  checked({ check, passed, detail }) {
    return { tone: passed ? "good" : "bad", words: `The ${check} check ${passed ? "passed" : "failed"}`, detail };
  },
  command_started: ({ name }) => plain(`Running the ${name} command`),
  command_finished({ name, ok, outcome_unknown, output }) {
    const verdict = ok ? "succeeded" : outcome_unknown ? "was cut off" : "failed";
    return { tone: ok ? "good" : "bad", words: `The ${name} command ${verdict}`, detail: output };
  },
  synced({ commits, conflicts, error, report }) {
    if (error) return warn("The clone could not be brought up to date", { detail: error });
    const more = { detail: [commits, report].filter(Boolean).join("\n\n") };
    if (conflicts.length)
      return warn(["Took in new commits, with conflicts in ", code(exact(conflicts.join(", ")))], more);
    return commits && plain("Took in new commits", more);
  },
  jobs_stopped: ({ jobs }) => plain(`Stopped ${count(jobs.length, "job")}, since the model has given its answer`),
  sandbox_lost: ({ jobs }) => warn(`The sandbox was closed, with ${[...jobs, "/tmp"].join(", ")} and its home folder`),
  host_reached: ({ host }) => plain(["Reached ", code(exact(host))]),
  host_refused: ({ host, reason }) => warn(["Refused ", code(exact(host)), ": ", exact(reason)]),
  network_write_started: ({ method, url }) => plain(["Sending with credentials: ", code(exact(`${method} ${url}`))]),
  network_write_ended: ({ status }) => status === null && warn("A write with credentials got no answer"),
  held({ kind, reason, seconds, until }) {
    if (kind === "wait") return plain(`Went to sleep for ${duration(seconds)}, until ${clockTime(until * 1000)}`);
    return reason && plain(why({ reason, hold: kind }));
  },
  run_cut: (event) => warn(CUTS[event.why]),
  cancel_requested: () => plain("Asked to cancel"),
  resumed({ budget, message, run_again }) {
    const words = ["Resumed", budget && ` with ${totals(budget)}`, run_again && ", to run the command again"];
    return { tone: "busy", words, said: message };
  },
  event_arrived({ trigger, untrusted, prompt }) {
    const words = ["An event arrived", trigger && ` from ${trigger}`, untrusted && ", in part a stranger's words"];
    return { tone: "busy", words, said: prompt };
  },
  event_taken: ({ budget }) => plain(`Took up the next event, with totals of ${totals(budget)}`),
  stopped(event) {
    const [tone, word] = STOPS[event.status] ?? ["plain", "Stopped"];
    return (
      event.status !== "waiting" && { tone, words: dotted(h("b", word), event.verified && "verified", why(event)) }
    );
  },
};
