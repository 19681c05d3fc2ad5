"""A result's `structuredContent`. The model is given it unless the result's text says the same, as it often does."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

MAX_PARSED_COMMAS = 300_000


def structured_text(structured: Any, blocks: list[Any]) -> str:
    """As JSON, or empty if it would add nothing to the blocks."""
    if structured is None or (blocks and (structured == {} or _is_repeated(structured, blocks))):
        return ""
    as_json = json.dumps(structured, ensure_ascii=False)
    is_quoted = isinstance(structured, dict) and _squeezed(as_json) in _squeezed("".join(_texts(blocks)))
    return "" if is_quoted else as_json


def _is_repeated(structured: Any, blocks: list[Any]) -> bool:
    """SDKs wrap what is not an object, as {"result": …}, and give a list's items a block each."""
    texts = _texts(blocks)
    parsed = list(map(_parsed, texts))
    said = [*texts, *parsed, texts, parsed, "\n".join(texts), blocks, *blocks]
    is_wrapped = isinstance(structured, dict) and len(structured) == 1
    return structured in said or (is_wrapped and next(iter(structured.values())) in said)


def _texts(blocks: list[Any]) -> list[str]:
    texts = (block.get("text") if isinstance(block, dict) else block for block in blocks)
    return [text for text in texts if isinstance(text, str)]


def _parsed(text: str) -> Any:
    """A text of very many values would take much memory, and is compared as text."""
    if text.count(",") <= MAX_PARSED_COMMAS:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return text


def _squeezed(text: str) -> str:
    return text.translate(dict.fromkeys(b" \t\r\n"))
