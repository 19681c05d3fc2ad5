"""A `[[notify]]` command that tells the issue when its task asks, gives up, runs out or fails."""

from __future__ import annotations

from issues import find_issue, harmless
from rest import Json

GO_ON = "A member's comment here lets me go on."
HEADLINES = {
    "gave_up": "I gave up.",
    "unverified": "I could not get my change to pass its checks, so I have not pushed it.",
    "stuck": "I was going in circles, and stopped.",
    "usd": "I ran out of budget.",
    "steps": "I ran out of steps.",
    "tokens": "I ran out of tokens.",
    "seconds": "I ran out of time.",
}


def notice(event: Json) -> None:
    """Treadle may send a notice twice, with the same id."""
    data = event["data"]
    if issue := find_issue(data.get("root") or data.get("task") or {}):
        issue.comment_once(issue.number, event["id"], _text(data["task"], data.get("approvals", [])))


def _text(task: Json, approvals: list[Json]) -> str:
    if questions := [approval["question"] for approval in approvals if approval.get("question")]:
        return "\n\n".join(["I have a question.", *map(_question, questions), GO_ON])
    if task["status"] == "escalated" and task["reason"] in HEADLINES:
        return f"{HEADLINES[task['reason']]}\n\n{harmless(task['result'] or '')}\n\n{GO_ON}"
    # The cause may name the operator's files, hosts or accounts, and an issue may be public.
    what = "am waiting for an approval" if task["status"] == "waiting" else "had to stop"
    return f"I {what}. Whoever runs Treadle can see why with `treadle show {task['id']}`."


def _question(question: Json) -> str:
    return harmless("\n".join([question["text"], *(f"- {choice}" for choice in question["choices"] or ())]))
