"""A notice as its reader gets it: a JSON event, or a Slack message in which nobody else's text is markup."""

from __future__ import annotations

import html
import json

from treadle.config.live import LiveConfig
from treadle.config.settings import Dashboard
from treadle.core.clip import head_and_tail, one_line
from treadle.core.json_text import each_string
from treadle.core.values import Json
from treadle.store import outbox
from treadle.store.engine.database import Store, Tx
from treadle.store.journal.reading import tasks_where
from treadle.store.journal.views import approval_view, task_view, timestamp

ARGUMENT_BYTES = 8000
SLACK_CHARACTERS = 2900  # of the 3,000 that a section may have


async def event_of(config: LiveConfig, store: Store, notice: Json) -> Json:
    data, page, redact = dict(notice["data"]), "", config.redact
    if notice["occasion"] == "waiting":
        asked = await store.read(outbox.asked, data["task"]["id"], notice["at"])
        data["approvals"] = [*map(approval_view, asked)]
        page = f"/#/approvals/{asked[0].id}" if len(asked) == 1 else "/#/approvals"
        if data["task"]["parent"]:
            data["root"] = await store.read(_root_of, data["task"]["parent"])
    elif "task" in data:
        page = f"/#/tasks/{data['task']['id']}"
    data = each_string(data, lambda text: head_and_tail(redact(text), ARGUMENT_BYTES))
    dashboard = config.now.settings.dashboard
    if "task" in data:
        _add_file_urls(data["task"], dashboard)
    return {
        "id": notice["id"],
        "type": notice["type"],
        "timestamp": timestamp(notice["at"]),
        "text": _headline(data),
        "url": dashboard and dashboard.base_url + page,
        "data": data,
    }


def _add_file_urls(task: Json, dashboard: Dashboard | None) -> None:
    """Each needs a token, as all of the API does. A notice that an older release queued lists no files."""
    for file in task.get("files", ()):
        file["url"] = dashboard and f"{dashboard.base_url}/v1/tasks/{task['id']}/files/{file['id']}"


def _root_of(tx: Tx, parent: str) -> Json | None:
    """The outermost task above a sub-agent, which has the trigger's key and thread. None if it has been pruned."""
    for task in tasks_where(tx, "id = ?", parent):
        return _root_of(tx, task.parent) if task.parent else task_view(task)
    return None


def slack_body(event: Json) -> Json:
    """What a model or a stranger wrote goes in plain-text blocks, so it cannot mention, link or format."""
    task, approvals = event["data"].get("task", {}), event["data"].get("approvals", [])
    details = [task.get("prompt") and f"Task: {one_line(task['prompt'], 300)}", task.get("result")]
    details += _files_and_command(task)
    for approval in approvals:
        details += _request_and_command(approval)
    texts = [{"type": "plain_text", "text": _escaped(text)} for text in (event["text"], *details) if text]
    if event["url"]:
        texts.append({"type": "mrkdwn", "text": f"<{_escaped(event['url'])}|Open the dashboard>"})
    # `text` is what a phone shows, and all that Slack's imitators do. They take a bare @all as a mention.
    summary = _escaped(event["text"]).replace("@", "@\u200b") + (f" {_escaped(event['url'])}" if event["url"] else "")
    blocks = [{"type": "section", "text": text} for text in texts]
    return {"text": summary, "blocks": blocks, "mrkdwn": False, "unfurl_links": False, "unfurl_media": False}


def _files_and_command(task: Json) -> list[str]:
    if not task.get("files"):
        return []
    files = (f"- {file['name']} ({file['size']:,} bytes)" for file in task["files"])
    return ["\n".join(["Delivered:", *files]), f"treadle files {task['id']} --save ."]


def _request_and_command(approval: Json) -> list[str]:
    if question := approval["question"]:
        choices = (f"- {choice}" for choice in question["choices"])
        return ["\n".join([question["text"], *choices]), f"treadle answer {approval['id']} TEXT"]
    shown = approval["preview"] or json.dumps(approval["arguments"], ensure_ascii=False)
    return [f"{approval['tool']} ({approval['reason']})\n{shown}", f"treadle approve {approval['id']}"]


def _waits_for(approvals: list[Json]) -> str:
    for approval in approvals:
        if approval["question"]:
            return f"asks: {one_line(approval['question']['text'], 300)}"
    tools = ", ".join(dict.fromkeys(approval["tool"] for approval in approvals))
    return f"is waiting for approval of {tools or 'a call'}"


def _headline(data: Json) -> str:
    if "task" in data:
        return _task_headline(data) + _need_text(data["task"])
    return _cap_headline(data["cap"]) if "cap" in data else _pause_headline(data["trigger"])


def _pause_headline(trigger: Json) -> str:
    return (
        f"Trigger {trigger['name']} is paused, after {trigger['after']} in a row did not end done. The last task was "
        f"{trigger['last_task']}. To go on: treadle triggers resume {trigger['name']}"
    )


def _task_headline(data: Json) -> str:
    task = data["task"]
    name = f"Task {task['id']} ({task['agent']})"
    if task["status"] == "waiting":
        return f"{name} {_waits_for(data['approvals'])}"
    verb = {"done": "is done", "failed": "failed", "cancelled": "was cancelled", "escalated": "needs a person"}
    reason = f": {one_line(task['reason'], 300)}" if task["reason"] else ", and verified" if task["verified"] else ""
    in_doubt = ", ".join(dict.fromkeys(write["tool"] for write in task.get("unknown_writes", ())))
    doubt = f" (the outcome of {in_doubt} is unknown)" if in_doubt else ""
    return f"{name} {verb[task['status']]}{reason}{doubt}"


def _cap_headline(cap: Json) -> str:
    owner = next((f" for {kind} {cap[kind]}" for kind in ("agent", "trigger") if cap[kind]), "")
    held = f"; tasks held: {cap['held']}, until {cap['held_until']}" if cap["held"] else ""
    return f"${cap['usd']:.2f} of the ${cap['daily_usd']:.2f} daily cap{owner} is spent{held}{_need_text(cap)}"


def _need_text(subject: Json) -> str:
    return f". {subject['need']['text']}" if subject.get("need") else ""


def _escaped(text: str) -> str:
    escaped = html.escape(text, quote=False)
    return escaped if len(escaped) <= SLACK_CHARACTERS else escaped[:SLACK_CHARACTERS] + " [cut short]"
