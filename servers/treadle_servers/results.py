"""How a tool answers."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

# True in a result's `_meta` when the server cannot tell whether the call took effect.
OUTCOME_UNKNOWN_KEY = "treadle/outcomeUnknown"
# In a request's `_meta`: the most bytes that the host has room for in this call's result.
ROOM_KEY = "treadle/roomBytes"


@dataclass(frozen=True)
class Illustrated:
    """A result with a picture after its text."""

    text: str
    media_type: str
    picture: bytes


Handlers = Mapping[str, Callable[..., Awaitable[str | Illustrated]]]


@dataclass
class CallMeta:
    """The `_meta` of the call in hand: what the host says beside the model's arguments, and what it is told."""

    request: Mapping[str, Any] = field(default_factory=dict)
    result: dict[str, Any] = field(default_factory=dict)


call_meta: ContextVar[CallMeta] = ContextVar("call_meta")


class ToolError(Exception):
    """A failure that the model can act on. Its text is the whole result, marked as an error."""


class OutcomeUnknown(ToolError):
    """A failure after which the call may or may not have taken effect, so that repeating it could do it twice."""
