"""A poll trigger's command. It prints all that has happened to each open, labelled issue, oldest first.

Treadle remembers the ids, and takes each once. An item has an `id`, a `kind`, the `repository` and the `issue`.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator

import rest
from conversation import comments, is_person, reviews
from fetching import FAILED, builds
from issues import Issue
from rest import Json, Trouble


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
    items = [*labellings, *comments(issue, issue.number)]
    for pull in issue.pull_requests("open"):
        items += [*comments(issue, pull["number"]), *reviews(issue, pull["number"]), *_failures(issue, pull)]
    news = (item for item in items if item["kind"] != "own" and item["at"] >= labellings[0]["at"])
    return sorted(news, key=lambda item: item["at"])


def _labellings(issue: Issue, label: str) -> Iterator[Json]:
    for event in rest.every(f"{issue.api}/issues/{issue.number}/events"):
        if (
            event["event"] == "labeled"
            and event["label"]["name"].lower() == label.lower()
            and is_person(event["actor"])
        ):
            yield {"id": f"label {event['id']}", "kind": "label", "at": event["created_at"]}


def _failures(issue: Issue, pull: Json) -> Iterator[Json]:
    for run in builds(issue, pull["head"]["sha"]):
        if run["conclusion"] in FAILED:
            build = {"name": run["name"], "commit": run["head_sha"][:7], "at": run["updated_at"]}
            yield {"id": f"build {run['id']}.{run['run_attempt']}", "kind": "build", **build}
