"""A task's journal as short lines, for a model that wants to know what it has been doing."""

from __future__ import annotations

import json

from treadle.core.clip import one_line
from treadle.core.values import Json

LINE_CHARACTERS = 300


def lines_of(event: Json) -> list[str]:
    """None for the many events that are only bookkeeping."""
    return [one_line(line, LINE_CHARACTERS) for line in _of_the_work(event) or _of_its_course(event)]


def _of_the_work(event: Json) -> list[str]:
    match event:
        case {"type": "model_replied", "reply": reply}:
            said = [f"said: {reply['text']}"] if reply["text"].strip() else []
            return said + [f"called {call['name']} {_compact(call['arguments'])}" for call in reply["calls"]]
        case {"type": "tool_finished", "tool": tool, "result": result}:
            return [f"{tool} {'failed' if result['is_error'] else 'gave'}: {result['text']}"]
        case {"type": "checked", "check": check, "passed": passed, "detail": detail}:
            return [f"the {check} check {'passed' if passed else 'failed'}. {detail}"]
        case {"type": "child_started", "child": child}:
            return [f"delegated task {child['id']}: {child['prompt']}"]
    return []


def _of_its_course(event: Json) -> list[str]:
    match event:
        case {"type": "resumed", "message": str(message)} | {"type": "event_arrived", "prompt": message}:
            return [f"was told: {message}"]
        case {"type": "approval_decided", "decision": decision, "by": by}:
            return [f"decision by {by}: {event.get('text') or decision}"]
        case {"type": "held", "reason": str(reason)}:
            return [f"was held: {reason}"]
        case {"type": "stopped", "status": status, "reason": reason}:
            return [f"stopped: {status}" + (f" ({reason})" if reason else "")]
    return []


def _compact(arguments: object) -> str:
    return json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
