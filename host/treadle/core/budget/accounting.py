"""Where a task's tokens and money went."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from treadle.core import events as ev
from treadle.core.budget.limits import message_bound, prefix_bound
from treadle.core.budget.price import usd
from treadle.core.model import Prefix
from treadle.core.state import State, apply, fold
from treadle.core.values import Json, Message, UserMessage

NO_ACCOUNTING: Json = {"cache_hit_rate": None, "tokens_by_kind": {}, "tokens_by_part": {}, "seconds": 0, "steps": []}


def accounting(events: Sequence[ev.Event], now: float) -> Json:
    """The running time, the cache hit rate, and a whole journal's tokens by kind, part of the prompt and step."""
    state, account = fold(events[:1]), _Account()
    for event in events[1:]:
        if isinstance(event, ev.ModelReplied | ev.ModelFailed) and event.charge.steps:
            account.add_call(state, event.charge)  # Before the fold moves on from the request that it pays for.
        apply(state, event)
        if isinstance(event, ev.TaskPrepared | ev.Compacted) or _changes_worker(event):
            account.begin_conversation(state.conversation.prefix)
    under_way = max(now - state.spending.last_event_at, 0) if state.status == "running" else 0
    return account.as_json(state.spending.spent.seconds + under_way)


class _Account:
    """Providers report one figure for a prompt, so its split among the parts is by their bytes."""

    def __init__(self) -> None:
        self._by_kind: Counter[str] = Counter()
        self._by_part = dict.fromkeys(("system", "tools", "messages", "results", "replies"), 0.0)
        self._steps: list[Json] = []
        self._history_bytes: Counter[str] = Counter()  # by part, for the present conversation
        self._messages_measured = 0

    def begin_conversation(self, prefix: Prefix) -> None:
        system = prefix_bound(Prefix(prefix.system))
        self._history_bytes, self._messages_measured = Counter(system=system, tools=prefix_bound(prefix) - system), 0

    def add_call(self, state: State, charge: ev.Charge) -> None:
        called, usage = state.model_calls.in_flight, charge.usage
        assert called, "a reply without a call"
        for message in state.conversation.messages[self._messages_measured :]:
            self._history_bytes += _sizes(message)
        self._messages_measured = len(state.conversation.messages)
        is_judge = called.purpose == "judge"
        prompt = Counter(messages=1) if is_judge else self._history_bytes + _sizes(state.model_calls.sent)
        for part, size in prompt.items():
            self._by_part[part] += usage.prompt * size / prompt.total()
        self._by_part["replies"] += usage.output
        self._by_kind.update(usage.model_dump())
        cost = {"usd": usd(charge.nano_usd), "estimated": charge.estimated}
        self._steps.append({"purpose": called.purpose, "context": usage.prompt, "output": usage.output, **cost})

    def as_json(self, seconds: float) -> Json:
        kinds = self._by_kind
        prompt_tokens = kinds["input"] + kinds["cache_read"] + kinds["cache_write"]
        return {
            "cache_hit_rate": kinds["cache_read"] / prompt_tokens if prompt_tokens else None,
            "tokens_by_kind": dict(kinds),
            "tokens_by_part": {part: round(tokens) for part, tokens in self._by_part.items()},
            "seconds": round(seconds, 1),
            "steps": self._steps,
        }


def _changes_worker(event: ev.Event) -> bool:
    return isinstance(event, ev.FellBack) and event.role == "worker"


def _sizes(message: Message) -> Counter[str]:
    if not isinstance(message, UserMessage):
        return Counter(replies=message_bound(message))
    return Counter(
        results=message_bound(UserMessage(results=message.results)),
        messages=message_bound(UserMessage(texts=message.texts)),
    )
