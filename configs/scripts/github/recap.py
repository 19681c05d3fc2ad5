"""The story so far, for a new task that a comment, a review or a build has started. Those tell nothing of the issue."""

from __future__ import annotations

import re
from collections.abc import Iterator

import rest
from conversation import comments, reviews
from issues import Issue
from rest import Json

MAX_COMMENTS = 10  # the latest
COMMENT_CHARACTERS = 1000
MARKS = re.compile(r"\A(<!--.*?-->)+\s*")


def recap(issue: Issue) -> Iterator[str]:
    """In paragraphs. Treadle shows them to the model as untrusted data."""
    found = rest.get(f"{issue.api}/issues/{issue.number}")
    yield f"The work is on issue #{issue.number}: {found['title']}\n\n{found['body'] or ''}".strip()
    said = list(comments(issue, issue.number))
    for pull in issue.pull_requests("open"):
        yield f"Its pull request is #{pull['number']}: {pull['title']}\n\n{_shortened(pull['body'] or '')}"
        said += [*comments(issue, pull["number"]), *reviews(issue, pull["number"])]
    if len(said) > MAX_COMMENTS:
        yield f"Earlier comments that are not shown: {len(said) - MAX_COMMENTS}."
    yield from map(_told, sorted(said, key=lambda item: item["at"])[-MAX_COMMENTS:])


def _told(item: Json) -> str:
    who = "Treadle" if item["kind"] == "own" else f"The member {item['author']}"
    where = f", on {item['path']}" if item.get("path") else ""
    return f"{who} wrote{where}:\n{_shortened(item['body'])}"


def _shortened(text: str) -> str:
    text = MARKS.sub("", text)
    return text if len(text) <= COMMENT_CHARACTERS else f"{text[:COMMENT_CHARACTERS]}… (cut short)"
