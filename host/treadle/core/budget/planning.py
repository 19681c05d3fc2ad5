"""What the next model call should be: its purpose, how long a reply it wants, and what it leaves for a closing call.

All of this is guesswork that decides how much of a budget gets used. The cap does not rest on it.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from treadle.core import events as ev
from treadle.core.budget.allowance import history_is_too_dear
from treadle.core.budget.limits import FLOOR_TOKENS, Closing, message_bound, prefix_bound
from treadle.core.budget.price import nano
from treadle.core.model import ModelInfo, Prefix, Request
from treadle.core.state import State
from treadle.core.state.streaks import MAX_BAD_REPLIES
from treadle.core.values import UserMessage

CROWDED = 0.9  # of the window, for the next prompt and its reply together
VERDICT_TOKENS = 4000
SHORTEST_STEP_TOKENS = 128  # for a model whose replies have all been short
SHORTEST_CHECKPOINT_TOKENS = 256
MAX_GROWTH_TOKENS = 10_000  # that one round is guessed to add
CLOSING_NOTE_TOKENS = 300  # the request for a checkpoint, at a token a byte
COUNTED_CLOSING_NOTE_TOKENS = 100

# Room for the checkpoint's reply. Thinking comes out of it, and a model may think there for the first time.
CHECKPOINT_WORDS_TOKENS = 384
UNSEEN_THINKING_TOKENS = 4096
LONGEST_CHECKPOINT_TOKENS = 8192
SHARE_FOR_UNSEEN_THINKING = 0.03  # of the budget
MOST_SHARE_FOR_CHECKPOINT = 0.25


@dataclass(frozen=True, slots=True)
class PlannedCall:
    """A model call as the loop would like to make it, before it is fitted to the budget."""

    purpose: ev.Purpose
    model: ModelInfo
    request: Request  # its max_tokens is the most that is wanted
    prompt_tokens: int  # at most
    floor: int = FLOOR_TOKENS  # the least max_tokens that is worth paying for
    closing: Closing | None = None  # None keeps nothing back
    reason: ev.CheckpointReason | None = None  # why a checkpoint is asked for
    counted: bool = False  # prompt_tokens comes from the provider's count


def plan_work(state: State, model: ModelInfo) -> PlannedCall:
    """The next step, or the summary that must come first if the window is crowded or a thread's past costs too much."""
    conversation = state.conversation
    # A conversation of one round has nothing that a summary could drop.
    needed = conversation.estimate(conversation.next_message()) + _reply_room(state, model)
    crowded = len(conversation.messages) > 2 and needed > CROWDED * model.context_window
    call = plan(state, model, "compaction" if crowded or history_is_too_dear(state, model) else "step")
    if state.first_revision:
        return replace(call, closing=_closing_of_first_revision(state, call))
    return replace(call, closing=closing_after(state, call))


def plan(state: State, model: ModelInfo, purpose: ev.Purpose, reason: ev.CheckpointReason | None = None) -> PlannedCall:
    """A call on the task's own conversation, which keeps nothing back."""
    conversation, window = state.conversation, model.context_window
    message = conversation.message_for(purpose, reason)
    room = max(window - conversation.estimate(message), window // 25)
    wanted = min(_reply_room(state, model), room, window if purpose == "step" else window // 10)
    request = conversation.request(message, wanted, may_call=purpose == "step")
    return PlannedCall(
        purpose, model, request, conversation.bound(message), _floor(state, purpose, wanted), reason=reason
    )


def plan_verdict(state: State, judge: ModelInfo, prefix: Prefix, brief: str) -> PlannedCall:
    """The judge's call, which has a conversation of its own."""
    message = UserMessage(texts=(brief,))
    wanted = min(VERDICT_TOKENS, state.spending.budget.output_tokens, judge.max_output_tokens)
    return PlannedCall(
        "judge", judge, Request(prefix, [message], wanted), prefix_bound(prefix) + message_bound(message)
    )


def with_count(state: State, call: PlannedCall, prompt_tokens: int) -> PlannedCall:
    """The same call, now that the provider has counted its prompt. It never needs more room than it did."""
    counted = replace(call, prompt_tokens=min(call.prompt_tokens, prompt_tokens), counted=True)
    if call.closing is None:
        return counted
    tokens, before = counted.prompt_tokens, call.closing
    if state.first_revision:
        later = before.prompt - call.prompt_tokens + tokens
    else:  # This provider will count the closing call's prompt too, so the next round is guessed in real tokens.
        later = min(before.prompt, tokens + _growth(state, tokens) + COUNTED_CLOSING_NOTE_TOKENS)
    return replace(counted, closing=replace(before, likely_prompt=min(before.likely_prompt, tokens), prompt=later))


def closing_after(state: State, call: PlannedCall) -> Closing:
    """The next round is guessed to be like the last. If it is much larger, the journal writes the checkpoint."""
    conversation, message = state.conversation, call.request.messages[-1]
    assert isinstance(message, UserMessage)
    likely, reply = min(conversation.estimate(message), call.prompt_tokens), _checkpoint_room(state, call.model)
    if call.purpose == "compaction":  # It forbids tools and so misses the cache, but what follows it is short.
        opening = message_bound(UserMessage(message.results, tuple(state.messages.statement)))
        return Closing(likely, 0, prefix_bound(conversation.prefix) + opening + CLOSING_NOTE_TOKENS, reply)
    later = likely + _growth(state, call.prompt_tokens) + CLOSING_NOTE_TOKENS
    return Closing(likely, conversation.likely_cached(), later, reply)


def _growth(state: State, prompt_tokens: int) -> int:
    """What the last round added to the prompt, beyond the reply's own tokens."""
    conversation = state.conversation
    added = prompt_tokens - conversation.known_tokens - conversation.hidden_tokens if conversation.known_tokens else 0
    return min(max(added, 0), MAX_GROWTH_TOKENS)


def _checkpoint_room(state: State, model: ModelInfo) -> int:
    """Tokens for the checkpoint's words and the thinking before them, as far as the budget can spare them."""
    token_price = max(model.price.worst(0, 2) - model.price.worst(0, 1), 1)
    whole_budget = min(state.spending.budget.tokens, nano(state.spending.budget.usd) // token_price)
    seen = CHECKPOINT_WORDS_TOKENS + 2 * state.conversation.replies.most_thinking
    unseen = min(UNSEEN_THINKING_TOKENS, int(SHARE_FOR_UNSEEN_THINKING * whole_budget))
    spared = max(CHECKPOINT_WORDS_TOKENS, int(MOST_SHARE_FOR_CHECKPOINT * whole_budget))
    return min(max(seen, unseen), spared, LONGEST_CHECKPOINT_TOKENS, _reply_room(state, model))


def _floor(state: State, purpose: ev.Purpose, wanted: int) -> int:
    if state.first_revision:
        return FLOOR_TOKENS
    replies, bad_replies = state.conversation.replies, state.streaks.bad_replies
    if purpose == "checkpoint":
        return SHORTEST_CHECKPOINT_TOKENS
    if purpose == "compaction":  # The work goes on from this summary, so it must not all go to thinking.
        return FLOOR_TOKENS + replies.most_thinking
    if bad_replies == MAX_BAD_REPLIES - 1:  # One more that is cut off would fail a task that only lacks money.
        return wanted
    if bad_replies or not replies.latest:
        return FLOOR_TOKENS
    return min(max(2 * max(replies.latest), SHORTEST_STEP_TOKENS), FLOOR_TOKENS)


def _reply_room(state: State, model: ModelInfo) -> int:
    return min(state.spending.budget.output_tokens, model.max_output_tokens, model.context_window // 4)


def _closing_of_first_revision(state: State, call: PlannedCall) -> Closing:
    """Only for replaying the transcripts that were recorded with these figures."""
    later = call.prompt_tokens + _growth(state, call.prompt_tokens) + 400
    return Closing(call.prompt_tokens, state.conversation.cached_tokens, later, reply=768)
