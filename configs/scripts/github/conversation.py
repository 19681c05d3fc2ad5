"""What members and Treadle itself have said on an issue or a pull request."""

from __future__ import annotations

from collections.abc import Iterator

import rest
from issues import OWN, Issue
from rest import Json

MEMBERS = ("OWNER", "MEMBER", "COLLABORATOR")  # The trigger's `when` may narrow these.


def comments(issue: Issue, number: int) -> Iterator[Json]:
    for comment in rest.every(f"{issue.api}/issues/{number}/comments"):
        yield from _said("comment", comment, comment["created_at"])


def reviews(issue: Issue, number: int) -> Iterator[Json]:
    """A review that is still pending has not been said yet, nor have its comments on lines."""
    by_id = {review["id"]: review for review in rest.every(f"{issue.api}/pulls/{number}/reviews")}
    submitted = {key: review["submitted_at"] for key, review in by_id.items() if review["state"] != "PENDING"}
    for key, at in submitted.items():
        if by_id[key]["state"] in ("CHANGES_REQUESTED", "COMMENTED"):
            yield from _said("review", by_id[key], at)
    for comment in rest.every(f"{issue.api}/pulls/{number}/comments"):
        if at := submitted.get(comment["pull_request_review_id"]):
            place = {field: comment.get(field) for field in ("path", "line", "diff_hunk")}
            yield from (item | place for item in _said("line_comment", comment, at))


def _said(kind: str, comment: Json, at: str) -> Iterator[Json]:
    """Ours have the kind "own". Other bots' are left out, and strangers', which could overflow a poll."""
    body, user, association = (comment["body"] or "").strip(), comment["user"], comment["author_association"]
    if not (body and user):
        return
    is_own = body.startswith(OWN)
    if association in MEMBERS if is_person(user) else is_own:
        item = {"id": f"{kind} {comment['id']}", "kind": "own" if is_own else kind, "at": at, "body": body}
        yield item | {"author": user["login"], "author_association": association}


def is_person(user: Json | None) -> bool:
    return user is not None and user["type"] != "Bot"
