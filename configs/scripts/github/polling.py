"""A poll trigger's command. It prints all that has happened to each open, labelled issue, oldest first.

Treadle remembers the ids, and takes each once. An item has an `id`, a `kind`, the `repository` and the `issue`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator

import rest
from fetching import FAILED, builds
from issues import OWN, Issue
from rest import Json, Trouble

MEMBERS = ("OWNER", "MEMBER", "COLLABORATOR")  # The trigger's `when` may narrow these.


def poll(_: Json) -> None:
    repository, label = os.environ.get("GITHUB_REPOSITORY", "").strip(), os.environ.get("LABEL", "treadle-fix")
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise Trouble("Set GITHUB_REPOSITORY to OWNER/NAME for Treadle.")
    for found in rest.every(f"/repos/{repository}/issues", labels=label, state="open", direction="asc"):
        if "pull_request" not in found:  # GitHub lists those as issues too.
            about = {"repository": repository, "issue": {"number": found["number"], "title": found["title"]}}
            for item in _items(Issue(repository, found["number"]), label):
                print(json.dumps(item | about | ({"body": found["body"]} if item["kind"] == "label" else {})))


def _items(issue: Issue, label: str) -> list[Json]:
    """From when a person first labelled it. What was said before that was not said to the agent."""
    labellings = list(_labellings(issue, label))
    if not labellings:
        return []
    items = [*labellings, *_comments(issue, issue.number)]
    for pull in issue.pull_requests("open"):
        items += [*_comments(issue, pull["number"]), *_reviews(issue, pull["number"]), *_failures(issue, pull)]
    return sorted((item for item in items if item["at"] >= labellings[0]["at"]), key=lambda item: item["at"])


def _labellings(issue: Issue, label: str) -> Iterator[Json]:
    for event in rest.every(f"{issue.api}/issues/{issue.number}/events"):
        if (
            event["event"] == "labeled"
            and event["label"]["name"].lower() == label.lower()
            and _is_person(event["actor"])
        ):
            yield {"id": f"label {event['id']}", "kind": "label", "at": event["created_at"]}


def _comments(issue: Issue, number: int) -> Iterator[Json]:
    for comment in rest.every(f"{issue.api}/issues/{number}/comments"):
        yield from _said("comment", comment, comment["created_at"])


def _reviews(issue: Issue, number: int) -> Iterator[Json]:
    """A review that is still pending has not been said yet, nor have its comments on lines."""
    reviews = {review["id"]: review for review in rest.every(f"{issue.api}/pulls/{number}/reviews")}
    submitted = {key: review["submitted_at"] for key, review in reviews.items() if review["state"] != "PENDING"}
    for key, at in submitted.items():
        if reviews[key]["state"] in ("CHANGES_REQUESTED", "COMMENTED"):
            yield from _said("review", reviews[key], at)
    for comment in rest.every(f"{issue.api}/pulls/{number}/comments"):
        if at := submitted.get(comment["pull_request_review_id"]):
            place = {field: comment.get(field) for field in ("path", "line", "diff_hunk")}
            yield from (item | place for item in _said("line_comment", comment, at))


def _failures(issue: Issue, pull: Json) -> Iterator[Json]:
    for run in builds(issue, pull["head"]["sha"]):
        if run["conclusion"] in FAILED:
            build = {"name": run["name"], "commit": run["head_sha"][:7], "at": run["updated_at"]}
            yield {"id": f"build {run['id']}.{run['run_attempt']}", "kind": "build", **build}


def _said(kind: str, comment: Json, at: str) -> Iterator[Json]:
    """Nothing for a bot's comment or our own, nor for a stranger's, enough of which would overflow the poll."""
    body = (comment["body"] or "").strip()
    if body and not body.startswith(OWN) and _is_person(comment["user"]) and comment["author_association"] in MEMBERS:
        author = {"author": comment["user"]["login"], "author_association": comment["author_association"]}
        yield {"id": f"{kind} {comment['id']}", "kind": kind, "at": at, "body": body, **author}


def _is_person(user: Json | None) -> bool:
    return user is not None and user["type"] != "Bot"
