"""The part of GitHub's REST API that the recipes use. Paths are those under /repos/OWNER/NAME/."""

from __future__ import annotations

from typing import Any

from .repository import Json, Repository


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


def read(repository: Repository, path: str, query: dict[str, str]) -> tuple[list[Json], str | None]:
    """A whole list, and the field that GitHub wraps it in, if any."""
    match path.split("/"):
        case ["issues"]:
            return _issues(repository, query), None
        case ["pulls"]:
            return _pulls(repository, query), None
        case ["issues" | "pulls", number, "comments" | "events" | "reviews"] if int(number) in repository.issues:
            return repository.lists.get(path, []), None
        case ["actions", "runs"]:
            return _runs(repository, query), "workflow_runs"
        case ["actions", "runs", run_id, "jobs"]:
            return [repository.jobs[int(run_id)]], "jobs"
    raise Refusal(404, "Not Found")


def issue(repository: Repository, number: int) -> Json:
    if number not in repository.issues:
        raise Refusal(404, "Not Found")
    return repository.issues[number]


def write(repository: Repository, path: str, body: Json) -> Any:
    match path.split("/"):
        case ["issues", number, "comments"] if int(number) in repository.issues:
            return repository.comment(int(number), body["body"])
        case ["pulls"]:
            if _pulls(repository, {"head": f"{repository.name.partition('/')[0]}:{body['head']}"}):
                raise Refusal(422, f"A pull request already exists for {body['head']}.")
            if not (repository.commit_of(body["head"]) and repository.commit_of(body["base"])):
                raise Refusal(422, "Validation Failed")
            return repository.open_pull(body["title"], body["body"], body["head"], body["base"])
    raise Refusal(404, "Not Found")


def _issues(repository: Repository, query: dict[str, str]) -> list[Json]:
    label = {"name": query["labels"]} if "labels" in query else None
    return [issue for issue in _in_state(list(repository.issues.values()), query) if label in (None, *issue["labels"])]


def _pulls(repository: Repository, query: dict[str, str]) -> list[Json]:
    pulls = _in_state([repository.pull(number) for number in reversed(repository.pulls)], query)
    return [pull for pull in pulls if query.get("head") in (None, pull["head"]["label"])]


def _runs(repository: Repository, query: dict[str, str]) -> list[Json]:
    runs = [run for run in repository.runs if query.get("head_sha") in (None, run["head_sha"])]
    return [run for run in runs if query.get("branch") in (None, run["head_branch"])]


def _in_state(items: list[Json], query: dict[str, str]) -> list[Json]:
    return [item for item in items if query.get("state", "open") in ("all", item["state"])]
