"""`wait` and `ask_user`. Each parks its task with one event, and has its result made from the journal on waking.

So nothing is in flight meanwhile, and a crash at any point neither repeats a question nor restarts a wait.
"""

from __future__ import annotations

from datetime import UTC, datetime

from treadle.core import clock, words
from treadle.core import events as ev
from treadle.core.gates.admission import refusal
from treadle.core.gates.approvals import question
from treadle.core.policy import Policy
from treadle.core.state import State
from treadle.core.state.parking import Waking
from treadle.core.tools import Preview
from treadle.core.values import Call, Result

QUESTION_SECONDS = 24 * 3600  # unless the gates have an `expire_seconds`

CUT_SHORT = {"time": "", "message": ", until a message or an event came", "stop": ", until the task was stopped"}
NO_ANSWER = "Do not take that as agreement. Go on if you safely can, and say what you assumed; otherwise call give_up."


def begin_wait(state: State, call: Call) -> ev.Held | ev.ToolFinished:
    """The event that puts the task to sleep, or the call's refusal."""
    seconds, left = call.arguments["seconds"], state.left
    if state.has_news:  # Even if a person has approved the call since: the message would wait as long.
        return refusal(call, _news_first(state), "loop")
    if not seconds > 0:
        return refusal(call, "Not run: seconds must be more than 0.", "loop")
    if seconds > left.wait_seconds:
        return refusal(call, f"Not run: only {int(max(left.wait_seconds, 0)):,} s of waiting are left.", "loop")
    if state.task.foreground:  # Somebody's terminal is taken up meanwhile.
        seconds = min(seconds, left.seconds)
    now = clock.now()
    return ev.Held(at=now, kind="wait", reason="wait", until=now + seconds, call_id=call.id, seconds=seconds)


def ask_user(state: State, policy: Policy, call: Call) -> ev.ApprovalRequested | ev.ToolFinished:
    """The event that lists the question with the approvals, or the call's refusal."""
    text = call.arguments["question"].strip()
    if state.has_news:  # It may hold the answer.
        return refusal(call, _news_first(state), "loop")
    if not text:
        return refusal(call, "Not run: the question is blank.", "loop")
    choices = dict.fromkeys(choice.strip() for choice in call.arguments.get("choices", ()) if choice.strip())
    request = question(state, policy, call, (), Preview(text))
    return request.model_copy(
        update={
            "reason": "the agent asks",
            "question": ev.Question(text=text, choices=tuple(choices)),
            "expires_at": request.expires_at or request.at + QUESTION_SECONDS,
        }
    )


def _news_first(state: State) -> str:
    return words.CALL_HELD_BACK if state.messages.unread else words.EVENT_FIRST


def result_of(state: State, call_id: str) -> Result | None:
    """What the model is told of a wait that is over, or a question that is closed. None for any other call."""
    waking, decided = state.parking.waking, state.approvals.decided.get(call_id)
    if waking and waking.call_id == call_id:
        return Result(text=_after_waiting(waking))
    if decided and decided.request.question:
        return Result(text=_after_asking(decided.decision))
    return None


def _after_waiting(waking: Waking) -> str:
    now = datetime.fromtimestamp(waking.at, UTC)
    return f"Waited {round(waking.seconds, 1):,.10g} s{CUT_SHORT[waking.cause]}. It is now {now:%a %Y-%m-%d %H:%M} UTC."


def _after_asking(decided: ev.ApprovalDecided) -> str:
    if decided.text:
        return f"The user answered: {decided.text}"
    remark = f" They said: {decided.reason}\n" if decided.reason else " "
    match decided.decision:
        case "withdrawn":
            return "Not answered: a message or an event came first, and follows. Ask again if you still need to."
        case "expire":
            return f"Nobody answered in time. {NO_ANSWER}"
        case "deny":
            return f"The user declined to answer.{remark}{NO_ANSWER}"
        case "approve":  # As a program does that approves whatever waits.
            return f"The question was closed with no answer.{remark}{NO_ANSWER}"
