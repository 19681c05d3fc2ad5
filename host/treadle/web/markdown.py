"""Markdown as a tree of plain data. No HTML is made here: the page builds the elements that it allows."""

from __future__ import annotations

import json
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

MAX_CHARACTERS = 50_000
MAX_DEPTH = 20

Node = str | dict[str, Any]


def trees_as_json(texts: list[str]) -> bytes:
    """This runs in a worker process, since a model wrote the texts."""
    return json.dumps([tree(text) for text in texts], ensure_ascii=False, separators=(",", ":")).encode()


def tree(text: str) -> list[Node] | None:
    """Strings, and {"tag", "attrs", "children"}. None if it is too long or too deep, and is to be shown as it is."""
    if len(text) > MAX_CHARACTERS:
        return None
    stack: list[list[Node]] = [[]]
    for token in _flat(_parser().parse(text)):
        if token.hidden:  # the paragraphs of a tight list
            continue
        if token.markup == "__":  # In a model's words that is `__init__.py`, and hardly ever bold type.
            stack[-1].append("__")
        elif token.nesting < 0:
            stack.pop()
        elif token.nesting > 0:
            children: list[Node] = []
            stack[-1].append({"tag": token.tag, "attrs": token.attrs, "children": children})
            stack.append(children)
            if len(stack) > MAX_DEPTH:
                return None
        elif token.type == "text":
            stack[-1].append(token.content)
        else:
            tag = "pre" if token.type in ("fence", "code_block") else token.tag
            stack[-1].append({"tag": tag, "attrs": token.attrs, "children": [token.content] if token.content else []})
    return stack[0]


def _flat(tokens: Iterable[Token]) -> Iterable[Token]:
    for token in tokens:
        yield from token.children or () if token.type == "inline" else (token,)


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # It silently drops what lies deeper than maxNesting, so our own limit must come first.
    return MarkdownIt("js-default", {"html": False, "maxNesting": MAX_DEPTH + 4})
