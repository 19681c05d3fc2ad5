"""Makes what a model wrote safe to store and to send back: one bad turn would fail every later request."""

from __future__ import annotations

import math
import re
import secrets
from collections.abc import Container, Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from treadle.core.values import Call, Usage

DEEPEST_ARGUMENTS = 64
NO_WORDS = "(nothing)"  # for a turn that would otherwise be empty, which providers refuse
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


def calls_from(
    written: Sequence[tuple[Any, Any, str]], used_ids: Container[str], legal_id: re.Pattern[str], cut_off: bool
) -> tuple[Call, ...]:
    """Calls from (id, name, JSON text). An id is replaced only if it is blank, illegal or taken."""
    calls: dict[str, Call] = {}
    for position, (call_id, name, text) in enumerate(written, 1):
        while not _is_legal(call_id, legal_id) or call_id in used_ids or call_id in calls:
            call_id = _random_id()
        arguments, malformed = _arguments(text)
        is_unfinished = malformed or not text.strip()
        if cut_off and position == len(written) and is_unfinished:
            malformed = "the reply was cut off before the arguments were complete"
        calls[call_id] = Call(id=call_id, name=_legal_name(name), arguments=arguments, malformed=malformed)
    return tuple(calls.values())


def _is_legal(call_id: Any, legal_id: re.Pattern[str]) -> bool:
    return isinstance(call_id, str) and bool(legal_id.fullmatch(call_id))


def _legal_name(name: Any) -> str:
    return _NOT_IN_A_NAME.sub("_", str(name or "").strip())[:64] or "unnamed"


def fresh_id(used_ids: Container[str]) -> str:
    """An id for a call that has none."""
    while (call_id := _random_id()) in used_ids:
        pass
    return call_id


def _random_id() -> str:
    return "c" + secrets.token_hex(4)  # Mistral takes nine letters and digits, and nothing else


def _arguments(text: str) -> tuple[dict[str, Any], str | None]:
    try:
        arguments = from_json(clean_text(text).strip() or "{}", allow_inf_nan=False)
    except ValueError as error:
        return {}, f"the arguments are not valid JSON: {error}"
    if not isinstance(arguments, dict):
        return {}, "the arguments must be a JSON object"
    if clean(arguments) != arguments:
        return {}, f"the arguments hold a number that is too large, or nest deeper than {DEEPEST_ARGUMENTS} levels"
    return arguments, None


def clean(value: Any, depth: int = DEEPEST_ARGUMENTS) -> Any:
    """The same JSON value, with null for what JSON cannot hold or is nested too deeply."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(key): clean(item, depth - 1) for key, item in value.items()} if depth else None
    if isinstance(value, list):
        return [clean(item, depth - 1) for item in value] if depth else None
    return None if isinstance(value, float) and not math.isfinite(value) else value


def clean_text(text: str) -> str:
    """Joins surrogates that arrived in different events, and replaces lone ones."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def encode(value: Any) -> bytes:
    """Compact JSON, cleaned only if it has to be."""
    try:
        return to_json(value, inf_nan_mode="null")
    except PydanticSerializationError:
        return to_json(clean(value))


def token_count(value: Any) -> int:
    """A count as a server gave it, or zero if it is not a plausible one."""
    return int(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def inclusive_usage(*, prompt: Any, output: Any, total: Any, cache_read: Any, cache_write: Any) -> Usage | None:
    """Usage from OpenAI's kind of counts, whose prompt includes the cache's tokens. None if they cannot be believed."""
    prompt_tokens = token_count(prompt)
    if not prompt_tokens or token_count(output) != output:
        return None
    read = min(token_count(cache_read), prompt_tokens)
    written = min(token_count(cache_write), prompt_tokens - read)
    # Some servers count reasoning only in the total.
    output_tokens = max(token_count(output), token_count(total) - prompt_tokens)
    return Usage(input=prompt_tokens - read - written, output=output_tokens, cache_read=read, cache_write=written)


def positive_number(value: Any) -> float:
    """Zero for anything but a positive number, which some servers quote."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return 0
    return number if number > 0 else 0
