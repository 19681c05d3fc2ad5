// A stretch of a task's journal, told as steps with their calls. Events that it has no words for are passed over.

import { h } from "../dom.js";
import { compact, usd } from "../format.js";
import { markdown } from "../markdown.js";
import { dotted, fold } from "../widgets.js";
import { callView, pictures } from "./calls.js";
import { LiveText } from "./live.js";
import { outputView } from "./output.js";
import { REMARKS } from "./remarks.js";

const PURPOSES = { checkpoint: "closing checkpoint", compaction: "summary for compaction", judge: "judge" };

export const stepsOf = (event) => event.charge?.steps ?? 0;

export class Timeline {
  #calls = new Map();
  #children = new Map(); // task id -> call id
  #purpose = "step";
  #list = h("ol.timeline");
  #live = new LiveText();

  constructor(taskId, stepsBefore) {
    Object.assign(this, { taskId, step: stepsBefore, element: h("div", this.#list, this.#live.element) });
  }

  add(event) {
    this.step += stepsOf(event);
    this.#live.see(event);
    this.#follow[event.type]?.(event);
    for (const remark of [REMARKS[event.type]?.(event)].flat()) if (remark) this.#remark(event, remark);
  }

  /** What is open in that timeline, or streaming into it, is so in this one, which goes further back. */
  takeOverFrom(shorter) {
    for (const [id, { element }] of shorter.#calls) if (element.open) this.#calls.get(id).element.open = true;
    this.#live.element.replaceWith(shorter.#live.element);
    this.#live = shorter.#live;
  }

  restartLiveText() {
    this.#live.restart();
  }

  // What events do to the steps and the calls in them.
  #follow = {
    model_called: ({ purpose }) => (this.#purpose = purpose),
    model_replied: (event) => this.#reply(event),
    model_failed: (event) => {
      const call = stepsOf(event) ? `Step ${this.step}, charged ${costOf(event.charge)},` : "A model call";
      this.#entry(event, "warn", `${call} failed: ${event.failure.message}`);
    },
    tool_started: (event) => this.#call(event).update({ state: "running" }),
    tool_finished: (event) => {
      const { source, result, clipped } = event;
      const failure = ["gate", "hook", "person"].includes(source) ? "denied" : "error";
      const state = result.outcome_unknown ? "outcome unknown" : result.is_error && failure;
      this.#call(event).update({ state, result, clipped });
    },
    approval_requested: (event) =>
      this.#call(event).update({ state: "waiting", preview: event.input ? null : event.preview }),
    approval_decided: () => this.#callsThat("waiting").forEach((call) => call.update({ state: "pending" })),
    held: (event) => event.call_id && this.#call({ tool: "wait", ...event }).update({ state: "sleeping" }),
    child_started: (event) => {
      this.#children.set(event.child.id, event.call_id);
      this.#call({ tool: "delegate", ...event }).update({ state: "running", child: event.child.id });
    },
    child_ended: ({ child_id, result }) =>
      this.#calls.get(this.#children.get(child_id))?.update({ state: result.is_error && "error", result }),
    stopped: ({ status }) => {
      if (status === "waiting") return;
      for (const call of this.#calls.values()) if (!call.known.result) call.update({ state: "no result" });
    },
  };

  #reply(event) {
    const { reply, charge } = event;
    const { input, cache_read, cache_write, output } = charge.usage;
    const tokens = `${compact(input + cache_read + cache_write)} in, ${compact(output)} out`;
    const ending = reply.ending !== "end" && `ended by ${reply.ending.replace("_", " ")} ${reply.detail}`;
    const about = dotted(PURPOSES[this.#purpose], tokens, costOf(charge), ending);
    const thinking = thinkingOf(reply.native);
    const thought = thinking && fold("Thinking", () => markdown(thinking));
    const calls = reply.calls.map((call) => this.#newCall(call).element);
    const title = [h("b", `Step ${this.step}`), " ", h("small", about)];
    this.#entry(event, "step", title, thought, reply.text.trim() && markdown(reply.text), calls);
  }

  #callsThat(state) {
    return [...this.#calls.values()].filter(({ known }) => known.state === state);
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

  #remark(event, { tone, words, said, detail, label = "Output", images = [] }) {
    const folded = () => [outputView(this.taskId, detail, event), pictures(images, "Attached picture")];
    this.#entry(event, tone, words, said && h("p.said", { tabindex: 0 }, said), detail && fold(label, folded));
  }

  #entry({ at }, tone, title, ...body) {
    const date = new Date(at * 1000);
    const time = h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, timeOf(date));
    this.#list.append(h(`li.${tone}`, h("div.line", h("span", title), time), body));
  }
}

const costOf = ({ estimated, nano_usd }) => `${usd(nano_usd / 1e9)}${estimated ? " (estimated)" : ""}`;

/** A thread can last for days. */
function timeOf(date) {
  if (date.toDateString() === new Date().toDateString()) return date.toLocaleTimeString();
  return date.toLocaleString([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

function thinkingOf(native) {
  const blocks = Array.isArray(native?.content) ? native.content.map((block) => block.thinking) : [];
  const texts = [...blocks, native?.reasoning_content ?? native?.reasoning];
  return texts.filter((text) => text && typeof text === "string").join("\n\n");
}
