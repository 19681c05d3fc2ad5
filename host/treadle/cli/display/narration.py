"""A journal's events, told in a line or two each."""

from __future__ import annotations

import json

from treadle.cli.display.terminal import line, style, width
from treadle.cli.display.wording import count, duration, standing
from treadle.client.transport import Json
from treadle.core.budget.need_wording import explain

DETAIL_LINES = 8
ENDINGS = {
    "max_tokens": "the reply was cut off at the output limit",
    "overflow": "the reply ran past the context window",
    "invalid": "the provider disowned the reply",
}
HOLDS = {"daily_usd": "the daily cap (daily_usd) has no room; raise it in the config, or wait"}
CUTS = {"crash": "Treadle died in mid-step", "shutdown": "Treadle was stopped in mid-step"}


class Narrator:
    """Events that it does not know are passed over, since the daemon may be newer than this client."""

    def __init__(self, thorough: bool) -> None:
        self._thorough = thorough  # also tell what someone watching a run already knows
        self.calls: dict[str, Json] = {}  # those that have no result yet

    def tell(self, event: Json, room: int) -> list[str]:
        """Safe lines, of about `room` columns where they can be cut. The model's own words are left to the caller."""
        lines = self._steps(event, room) or _troubles(event) or _milestones(event, room) or self._network(event)
        return lines or (_said(event) or _history(event, room) if self._thorough else [])

    def _steps(self, event: Json, room: int) -> list[str]:
        match event:
            case {"type": "model_replied", "reply": reply}:
                self.calls |= {call["id"]: call for call in reply["calls"]}
                troubles = (ENDINGS.get(reply["ending"]), reply["ending"] != "refusal" and reply["detail"])
                return [warning(text) for text in troubles if text]
            case {"type": "tool_started", "tool": tool} if self._thorough:
                return [note(f"{tool} started")]
            case {"type": "tool_finished", "tool": tool, "result": result}:
                call = self.calls.pop(event["call_id"], {"name": tool, "arguments": {}})
                head = f"{_mark(not result['is_error'])} {described(call, room * 2 // 3)}"
                gist = style(line(_gist(event), max(room - width(head) - 2, 20)), dim=True)
                stops = (result.get("sandbox") or {}).get("guard_stops", ())
                return [f"{head}  {gist}", *(warning(f"the sandbox stopped {stop}") for stop in stops)]
        return []

    def _network(self, event: Json) -> list[str]:
        match event:
            case {"type": "host_reached", "host": host} if self._thorough:
                return [note(f"reached {host}")]
            case {"type": "host_refused", "host": host, "reason": reason, "line": remedy}:
                how = [note(f"to allow it: [sandbox] {remedy}")] if remedy else []
                return [warning(f"refused {host}: {reason}"), *how]
            case {"type": "network_write_started", "method": method, "url": url}:
                return [note(f"sending with credentials: {method} {url}")]
            case {"type": "network_write_ended", "status": None}:
                return [warning("a write with credentials got no answer, and may have taken effect")]
        return []


def _troubles(event: Json) -> list[str]:
    match event:
        case {"type": "task_prepared", "warnings": warnings}:
            return [*map(warning, warnings)]
        case {"type": "model_failed", "failure": {"kind": "overflow" | "bad_tool", "message": message}}:
            return [warning(message)]
        case {"type": "held", "kind": "wait", "seconds": seconds}:
            return [note(f"sleeping for {duration(seconds)}")]
        case {"type": "held", "reason": str(reason)} if reason != "delegate":
            return [_held(event), *_need(event)]
        case {"type": "fell_back", "previous": previous, "model": model}:
            whose = "the judge" if event["role"] == "judge" else "the task"
            return [warning(f"{whose} falls back from {previous} to {model['name']}: {event['message']}")]
        case {"type": "approval_decided", "decision": "expire"}:
            return [warning(f"approval {event['id']} expired")]
        case {"type": "run_cut", "why": why} if why in CUTS:
            return [warning(CUTS[why])]
    return []


def _held(event: Json) -> str:
    reason, until = str(event["reason"]), event["until"]
    again = f" (trying again in {duration(max(until - event['at'], 1))})" if until else ""
    return f"{style('held:', 'yellow')} {line(HOLDS.get(reason, reason))}{again}"


def _milestones(event: Json, room: int) -> list[str]:
    match event:
        case {"type": "jobs_stopped", "jobs": jobs}:
            return [note(f"stopped {', '.join(jobs)}, since the model has given its answer")]
        case {"type": "sandbox_lost", "jobs": jobs}:
            return [warning(f"the sandbox was closed, with {', '.join([*jobs, '/tmp'])} and its home folder")]
        case {"type": "attachments_shown", "count": files, "folder": folder}:
            return [note(f"{count(files, 'attachment')} in {folder}", room)]
        case {"type": "event_taken"}:
            return [note(f"going on with the next event{_from_trigger(event)}", room)]
        case {"type": "synced"}:
            return [note(_synced(event), room)]
        case {"type": "compacted"}:
            return [note("the context was compacted")]
        case {"type": "checked", "check": check, "passed": passed}:
            return _verdict(f"{check} check", passed, event["detail"], room)
        case {"type": "command_finished", "name": name, "ok": ok}:
            return _verdict(f"{name} command", ok, event["output"], room)
        case {"type": "child_started", "child": child}:
            return [note(f"delegated to {child['agent']} as {child['id'][:8]}: {child['prompt']}", room)]
    return []


def _said(event: Json) -> list[str]:
    """What the task was asked, at its start and since. Only a log tells it."""
    match event:
        case {"type": "task_created", "prompt": prompt}:
            return [note(f"task {event['id']} for agent {event['agent']} in {event['workspace']}"), *_quoted(prompt)]
        case {"type": "resumed"}:
            return _resumed(event)
        case {"type": "event_arrived", "prompt": prompt}:
            return [note(f"an event arrived{_from_trigger(event)}"), *_quoted(prompt)]
    return []


def _history(event: Json, room: int) -> list[str]:
    """What else only a log tells."""
    match event:
        case {"type": "approval_requested", "question": {"text": text}}:
            return [f"{style('?', 'yellow')} question {event['id']}: {line(text)}"]
        case {"type": "approval_requested"}:
            return [
                f"{style('?', 'yellow')} {line(event['tool'])} needs approval {event['id']}: {line(event['reason'])}"
            ]
        case {"type": "approval_decided"}:
            return [_decided(event)]
        case {"type": "command_started", "name": name}:
            return [note(f"{name} command started")]
        case {"type": "child_ended", "child_id": child}:
            return [note(f"{child[:8]} reported back: {event['result']['text']}", room)]
        case {"type": "cancel_requested"}:
            return [note("cancellation was asked for")]
        case {"type": "stopped", "status": status} if status != "waiting":
            return [standing(event), *_need(event)]
    return []


def _from_trigger(event: Json) -> str:
    return f" from {event['trigger']}" if event["trigger"] else ""


def _resumed(event: Json) -> list[str]:
    return [note("resumed with a new budget" if event["budget"] else "resumed"), *_quoted(event["message"] or "")]


def _synced(event: Json) -> str:
    if event["error"]:
        return f"sync command failed: {event['error']}"
    conflicts = f"; conflicts in {', '.join(event['conflicts'])}" if event["conflicts"] else ""
    return f"synced{conflicts}: {event['commits'] or 'no new commits'}"


def _decided(event: Json) -> str:
    if event.get("text"):
        return note(f"answered by {event['by']}: {event['text']}")
    if event["decision"] == "withdrawn":
        return note("the question was withdrawn, since a message came")
    if event["decision"] == "deny":
        how = "denied"
    else:
        how = "approved for the rest of the task" if event["always"] else "approved"
    why = f": {event['reason']}" if event["reason"] else ""
    return note(f"{how} by {event['by']}{why}")


def described(call: Json, room: int) -> str:
    """The tool, its first argument bare if that is text, and the others by name."""
    words = [
        value if index == 0 and isinstance(value, str) else f"{key}={json.dumps(value, ensure_ascii=False)}"
        for index, (key, value) in enumerate(call["arguments"].items())
    ]
    name = line(call["name"], 70)
    return f"{style(name, bold=True)} {line(' '.join(words), max(room - len(name), 20))}".rstrip()


def warning(text: str) -> str:
    return f"{style('warning:', 'yellow')} {line(text)}"


def note(text: str, room: int | None = None) -> str:
    return style(f"· {line(text, room and room - 2)}", dim=True)


def _need(event: Json) -> list[str]:
    return [note(explain(event["need"]))] if event.get("need") else []


def _gist(finished: Json) -> str:
    text = finished["result"]["text"].strip()
    if finished["clipped"] and not finished["result"]["is_error"]:
        return f"{count(finished['clipped']['size'], 'byte')}, clipped"
    lines = text.count("\n") + 1
    return text.replace("\n", " · ") if lines <= 2 or finished["result"]["is_error"] else count(lines, "line")


def _verdict(what: str, passed: bool, detail: str, room: int) -> list[str]:
    tail = [] if passed else detail.strip().split("\n")[-DETAIL_LINES:]
    head = f"{_mark(passed)} {what} {'passed' if passed else 'failed'}"
    return [head, *(style(f"  {line(each, room - 2)}", dim=True) for each in tail if each.strip())]


def _quoted(text: str) -> list[str]:
    return [style(f"> {line(each)}", bold=True) for each in text.split("\n") if each.strip()]


def _mark(good: bool) -> str:
    return style("✓", "green") if good else style("✗", "red")
