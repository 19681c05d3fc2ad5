// A stretch of a task's journal, told as steps. Events that it has no words for are passed over.

import { callView, wholeOutput } from "./calls.js";
import { exact, fill, h } from "./dom.js";
import { compact, count, usd, why } from "./format.js";
import { markdown } from "./markdown.js";
import { dotted, fold } from "./widgets.js";

const PURPOSES = { checkpoint: "closing checkpoint", compaction: "summary for compaction", judge: "judge" };
const DECISIONS = { approve: ["good", "Approved"], deny: ["bad", "Denied"], expire: ["warn", "Approval expired"] };
const CUTS = { crash: "The daemon died here", shutdown: "The daemon was stopped here", cancel: "Cut short" };
const STOPS = { done: ["good", "Done"], failed: ["bad", "Failed"], escalated: ["warn", "Escalated"] };
const MAX_PROGRESS = 4000;

export const stepsOf = (event) => event.charge?.steps ?? 0;

export class Timeline {
  #calls = new Map();
  #children = new Map(); // task id -> call id
  #purpose = "step";
  #list = h("ol.timeline");
  #live = h("pre.live", { hidden: true });

  constructor(taskId, stepsBefore) {
    Object.assign(this, { taskId, step: stepsBefore, element: h("div", this.#list, this.#live) });
  }

  add(event) {
    this.step += stepsOf(event);
    if (!event.type.startsWith("live_")) fill(this.#live).hidden = true;
    this.#tell[event.type]?.(event);
  }

  #tell = {
    live_text: ({ text }) => this.#stream(text, Infinity),
    live_progress: ({ text }) => this.#stream(`${text}\n`, MAX_PROGRESS),
    task_prepared: (event) => {
      const started = `Started on ${event.model.name} with ${count(event.tools.length, "tool")}`;
      this.#note(event, "plain", started, event.system, "System prompt");
      for (const warning of event.warnings) this.#note(event, "warn", warning);
    },
    model_called: ({ purpose }) => {
      this.#purpose = purpose;
      this.#live.hidden = false;
    },
    model_replied: (event) => this.#reply(event),
    model_failed: (event) => {
      const call = stepsOf(event)
        ? `Step ${this.step}, charged at ${usd(event.charge.nano_usd / 1e9)},`
        : "A model call";
      this.#note(event, "warn", `${call} failed: ${event.failure.message}`);
    },
    tool_started: (event) => this.#call(event).update({ state: "running" }),
    tool_finished: (event) => {
      const { source, result, clipped } = event;
      const failure = ["gate", "hook", "person"].includes(source) ? "denied" : "error";
      const state = result.outcome_unknown ? "outcome unknown" : result.is_error && failure;
      this.#call(event).update({ state, result, clipped });
    },
    approval_requested: (event) => {
      this.#call(event).update({ state: "waiting", preview: !event.input && event.preview });
      const review = h("button.link.review", { onclick: () => scrollTo(0, 0) }, "Review");
      this.#note(event, "warn", ["Asked about ", h("code", exact(event.tool)), ` (${event.reason}) `, review]);
    },
    approval_decided: (event) => {
      const [tone, words] = DECISIONS[event.decision];
      const always = event.always && ", for the rest of this task";
      this.#note(event, tone, [`${words} by ${event.by}`, always, event.reason && `: ${event.reason}`]);
    },
    child_started: (event) => {
      this.#children.set(event.child.id, event.call_id);
      this.#call({ tool: "delegate", ...event }).update({ state: "running", child: event.child.id });
    },
    child_ended: ({ child_id, result }) =>
      this.#calls.get(this.#children.get(child_id))?.update({ state: result.is_error && "error", result }),
    compacted: (event) => this.#note(event, "plain", "The context was compacted", event.opening, "How it went on"),
    fell_back: (event) => {
      const who = event.role === "judge" ? "The judge" : "The task";
      const words = `${who} fell back from ${event.previous} to ${event.model.name}: ${event.message}`;
      this.#note(event, "warn", words, event.handover?.opening, "What it was told");
    },
    checked: (event) => {
      const [tone, verdict] = event.passed ? ["good", "passed"] : ["bad", "failed"];
      this.#note(event, tone, `The ${event.check} check ${verdict}`, event.detail);
    },
    jobs_stopped: (event) =>
      this.#note(event, "plain", `Stopped ${event.jobs.join(", ")}, since the model has given its answer`),
    sandbox_lost: (event) =>
      this.#note(event, "warn", `The sandbox was closed, with ${[...event.jobs, "/tmp"].join(", ")} and its home folder`),
    command_started: (event) => this.#note(event, "plain", `Running the ${event.name} command`),
    command_finished: (event) => {
      const [tone, verdict] = event.ok ? ["good", "succeeded"] : ["bad", event.outcome_unknown ? "was cut off" : "failed"];
      this.#note(event, tone, `The ${event.name} command ${verdict}`, event.output);
    },
    host_reached: (event) => this.#note(event, "plain", ["Reached ", h("code", exact(event.host))]),
    host_refused: (event) =>
      this.#note(event, "warn", ["Refused ", h("code", exact(event.host)), ": ", exact(event.reason)]),
    network_write_started: (event) =>
      this.#note(event, "plain", ["Sending with credentials: ", h("code", exact(`${event.method} ${event.url}`))]),
    network_write_ended: (event) =>
      event.status === null && this.#note(event, "warn", "A write with credentials got no answer"),
    held: (event) => event.reason && this.#note(event, "plain", why({ reason: event.reason, hold: event.kind })),
    run_cut: (event) => this.#note(event, "warn", CUTS[event.why]),
    cancel_requested: (event) => this.#note(event, "plain", "Asked to cancel"),
    resumed: (event) => {
      const { budget, message } = event;
      const totals =
        budget && ` with ${usd(budget.usd)}, ${count(budget.steps, "step")} and ${compact(budget.tokens)} tokens`;
      const again = event.run_again && ", to run the command again";
      this.#entry(event, "busy", ["Resumed", totals, again], message && h("p.said", message));
    },
    stopped: (event) => {
      if (event.status === "waiting") return;
      for (const call of this.#calls.values()) if (!call.known.result) call.update({ state: "no result" });
      const [tone, word] = STOPS[event.status] ?? ["plain", "Stopped"];
      this.#note(event, tone, dotted(h("b", word), event.verified && "verified", why(event)));
    },
  };

  #reply(event) {
    const { reply, charge } = event;
    const { input, cache_read, cache_write, output } = charge.usage;
    const tokens = `${compact(input + cache_read + cache_write)} in, ${compact(output)} out`;
    const cost = `${charge.estimated ? "at most " : ""}${usd(charge.nano_usd / 1e9)}`;
    const ending = reply.ending !== "end" && `ended by ${reply.ending.replace("_", " ")} ${reply.detail}`;
    const title = [h("b", `Step ${this.step}`), " ", h("small", dotted(PURPOSES[this.#purpose], tokens, cost, ending))];
    const thinking = thinkingOf(reply.native);
    const calls = reply.calls.map((call) => this.#newCall(call).element);
    const thought = thinking && fold("Thinking", () => markdown(thinking));
    this.#entry(event, "step", title, thought, reply.text.trim() && markdown(reply.text), calls);
  }

  #newCall(call) {
    this.#calls.set(call.id, callView(this.taskId, call, { state: "pending" }));
    return this.#calls.get(call.id);
  }

  #call(event) {
    if (!this.#calls.has(event.call_id)) {
      const call = this.#newCall({ id: event.call_id, name: event.tool, arguments: event.arguments });
      this.#entry(event, "plain", "From an earlier step", call.element);
    }
    return this.#calls.get(event.call_id);
  }

  #stream(text, most) {
    fill(this.#live, (this.#live.textContent + text).slice(-most)).hidden = false;
  }

  #note(event, tone, words, detail, label = "Output") {
    const draw = () => {
      const output = h("pre.output", { tabindex: 0 }, detail);
      return h("div.stack", output, event.clipped && wholeOutput(this.taskId, event.clipped, output));
    };
    this.#entry(event, tone, words, detail && fold(label, draw));
  }

  #entry({ at }, tone, title, ...body) {
    const date = new Date(at * 1000);
    const time = h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, date.toLocaleTimeString());
    this.#list.append(h(`li.${tone}`, h("div.line", h("span", title), time), body));
  }
}

function thinkingOf(native) {
  const blocks = Array.isArray(native?.content) ? native.content.map((block) => block.thinking) : [];
  const texts = [...blocks, native?.reasoning_content ?? native?.reasoning];
  return texts.filter((text) => text && typeof text === "string").join("\n\n");
}
