"""Where a task stands, told to a model: the few facts that matter, and what to do next."""

from __future__ import annotations

from dataclasses import dataclass

import anyio

from treadle.core.clip import one_line
from treadle.core.values import Json
from treadle.errors import Unavailable
from treadle.mcp.api import Api

PAGE_CHARACTERS = 40_000  # of a result, a file or a diff. Clients refuse answers of about 25,000 tokens.
LINE_CHARACTERS = 500
FIRST_POLL_SECONDS, LAST_POLL_SECONDS = 0.05, 1.0
MAX_LISTED = 20

NO_DAEMON = "No daemon is running, so nothing will happen yet. Ask the user to start `treadle serve`."
UNDER_WAY = "It is still under way, and goes on without you. Call get_task with wait_seconds to collect it."
FOR_A_PERSON = (
    "It is paused until a person deals with what is in waiting_for. That is not yours to decide or answer: tell the "
    "user, who can use `treadle approvals` or the dashboard. It then goes on by itself."
)
OUT_OF_BUDGET = "It ran out of budget before it finished. Only a person can raise that: tell the user."
IN_DOUBT = "A write may or may not have taken effect. Tell the user, who must check it and resume the task."
ONLY_A_PERSON_ENDS = dict.fromkeys(("steps", "tokens", "usd", "seconds"), OUT_OF_BUDGET) | {"outcome_unknown": IN_DOUBT}
ENDINGS = {
    "done": "It has finished. For more work in the same conversation, call steer_task.",
    "failed": "It failed, for the reason given. Once that is mended, steer_task tries again.",
    "cancelled": "It was cancelled. What it had already done is not undone.",
    "escalated": "It stopped before it finished: result says what is done and what is left. steer_task continues it.",
}


@dataclass(frozen=True)
class Standing:
    task: Json
    asked: list[Json]  # the open approvals and questions, its sub-agents' included

    @property
    def is_under_way(self) -> bool:
        return self.task["status"] in ("queued", "running") and not self.asked


def left_to_a_person(task: Json) -> str | None:
    """If it has stopped for what only a person may set right, the words for that."""
    if task["status"] == "cancelled" and task["unknown_writes"]:  # A cancel settles no doubt.
        return IN_DOUBT
    return ONLY_A_PERSON_ENDS.get(task["reason"]) if task["status"] == "escalated" else None


async def standing_of(api: Api, task: Json) -> Standing:
    return Standing(task, await _open_approvals(api, task))


async def settled(api: Api, task: Json, wait_seconds: float) -> Standing:
    """Once the task has ended or needs a person, or the time is up.

    If the daemon goes away meanwhile, it is the last that was seen, so that a new task's id is never lost.
    """
    standing, pause = Standing(task, []), FIRST_POLL_SECONDS
    deadline = anyio.current_time() + (wait_seconds if api.daemon else 0)
    try:
        standing = await standing_of(api, task)
        while standing.is_under_way and (left := deadline - anyio.current_time()) > 0:
            await anyio.sleep(min(pause, left))
            pause = min(pause * 1.5, LAST_POLL_SECONDS)
            standing = await standing_of(api, await api.get(f"tasks/{task['id']}"))
    except Unavailable:
        pass
    return standing


async def _open_approvals(api: Api, task: Json) -> list[Json]:
    if task["status"] == "waiting":
        return list((await api.get("approvals", task=task["id"], limit=MAX_LISTED))["items"])
    if task["hold"] != "delegate":
        return []
    children = (await api.get("tasks", parent=task["id"]))["items"]
    return [approval for child in children for approval in await _open_approvals(api, child)]


def report(api: Api, standing: Standing, offset: int = 0) -> Json:
    """What is empty is left out."""
    task = standing.task
    has_ended = task["status"] in ENDINGS
    result, next_offset = page(_result_of(task) if has_ended else "", offset)
    facts = {
        "id": task["id"],
        "status": task["status"],
        "reason": task["reason"],
        "result": result,
        "next_offset": next_offset,
        "verified": task["verified"],
        "waiting_for": [_request(approval) for approval in standing.asked],
        "unknown_writes": task["unknown_writes"],
        "files": [{"name": file["name"], "size": file["size"]} for file in task["files"]],
        "agent": task["agent"],
        "workspace": task["workspace"],
        "branch": task.get("branch"),
        "steps": task["usage"]["steps"],
        "usd": task["usage"]["usd"],
        "next": NO_DAEMON if standing.is_under_way and not api.daemon else _advice(standing),
    }
    return {name: fact for name, fact in facts.items() if fact not in (None, "", [])}


def page(text: str, offset: int) -> tuple[str, int | None]:
    """A part of a long text, and the offset of the next part if there is one."""
    end = offset + PAGE_CHARACTERS
    return text[offset:end], end if end < len(text) else None


def _result_of(task: Json) -> str:
    """Without the command for going on, which is for a person."""
    result: str = task["result"] or ""
    return result.removesuffix(task["resume_hint"]).rstrip() if task["resume_hint"] else result


def _request(approval: Json) -> Json:
    if question := approval["question"]:
        return {"id": approval["id"], "question": one_line(question["text"], LINE_CHARACTERS)}
    return {"id": approval["id"], "approval": one_line(f"{approval['tool']}: {approval['preview']}", LINE_CHARACTERS)}


def _advice(standing: Standing) -> str:
    task = standing.task
    if standing.asked or task["status"] == "waiting":
        return FOR_A_PERSON
    return left_to_a_person(task) or ENDINGS.get(task["status"], UNDER_WAY)
