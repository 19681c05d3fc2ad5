"""An issue, its branch and its pull request, and commenting on either exactly once."""

from __future__ import annotations

import hmac
import re
from dataclasses import dataclass

import rest
from rest import Json, Trouble

OWN = "<!-- treadle -->"  # It begins each of our comments, and the triggers pass over those.
MAX_CHARACTERS = 60_000  # GitHub takes 65,536.


@dataclass(frozen=True)
class Issue:
    repository: str  # OWNER/NAME
    number: int

    @property
    def api(self) -> str:
        return f"/repos/{self.repository}"

    @property
    def branch(self) -> str:
        """A review or a build names only the branch, so this is how the triggers find the issue again."""
        return f"treadle/issue-{self.number}"

    @property
    def pull_request_mark(self) -> str:
        """It begins the pull request's text, which is all that a comment there tells of it."""
        return f"<!-- treadle issue {self.number} -->"

    def pull_requests(self, state: str) -> list[Json]:
        """From the branch, newest first. A fork's branch of the same name has another owner."""
        head = f"{self.repository.partition('/')[0]}:{self.branch}"
        pulls = rest.every(f"{self.api}/pulls", head=head, state=state)
        return [pull for pull in pulls if pull["head"]["ref"] == self.branch]

    def comment_once(self, number: int, subject: str, text: str) -> None:
        """On this issue or its pull request, unless a comment on `subject` is there."""
        path, mark = f"{self.api}/issues/{number}/comments", mark_of(subject)
        if not any(mark in (comment["body"] or "") for comment in rest.every(path)):
            rest.post(path, {"body": f"{OWN}{mark}\n{text}"})


def find_issue(task: Json) -> Issue | None:
    named = re.fullmatch(r"([\w.-]+/[\w.-]+)#(\d+)", task.get("thread") or task.get("key") or "")
    return Issue(named[1], int(named[2])) if named else None


def issue_of(task: Json) -> Issue:
    if issue := find_issue(task):
        return issue
    raise Trouble("The task has no issue. Its thread, or else its key, must be OWNER/REPOSITORY#NUMBER.")


def mark_of(subject: str) -> str:
    """Signed, so that a stranger cannot silence a comment by posting its mark first."""
    return f"<!-- {hmac.new(rest.token().encode(), subject.encode(), 'sha256').hexdigest()[:24]} -->"


def harmless(text: str) -> str:
    """A model's words, which can page nobody."""
    return re.sub(r"@(?=\w)", "@\u200b", text[:MAX_CHARACTERS])
