"""A repository's issues, pull requests and builds, and what people and CI do to them.

Objects have the fields that the recipes read, named and nested as GitHub's are. Branches are those of a bare git
repository on disk.
"""

from __future__ import annotations

import itertools
import subprocess
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Json = dict[str, Any]

ASSOCIATIONS = {"member": "MEMBER", "stranger": "NONE", "helper[bot]": "MEMBER"}  # who there is, by login


class Repository:
    """`announce` is given each webhook's event and payload. The token is the member's, as a personal one would be."""

    def __init__(self, remote: Path, announce: Callable[[str, Json], object], name: str = "example/calc") -> None:
        self.remote, self.name, self._announce = remote, name, announce
        self.issues: dict[int, Json] = {}  # pull requests too, as on GitHub
        self.pulls: dict[int, Json] = {}
        self.runs: list[Json] = []
        self.jobs: dict[int, Json] = {}  # one for each run, with the same id
        self.logs: dict[int, str] = {}
        self.lists: dict[str, list[Json]] = {}  # by their paths in the API, such as issues/1/comments
        self._ids, self._began = itertools.count(1001), datetime.now(UTC)

    def open_issue(self, title: str, body: str | None = None, by: str = "stranger") -> int:
        issue = self._new_issue(title, body, by)
        self._send("issues", "opened", by, issue=issue)
        return int(issue["number"])

    def label(self, number: int, name: str = "treadle-fix", by: str = "member") -> None:
        label = {"name": name}
        self.issues[number]["labels"].append(label)
        self._add(f"issues/{number}/events", event="labeled", label=label, actor=_user(by))
        self._send("issues", "labeled", by, issue=self.issues[number], label=label)

    def comment(self, number: int, body: str, by: str = "member") -> Json:
        """On an issue, or in a pull request's conversation."""
        comment = self._add(f"issues/{number}/comments", body=body, **_author(by))
        self._send("issue_comment", "created", by, issue=self.issues[number], comment=comment)
        return comment

    def open_pull(self, title: str, body: str, head: str, base: str = "main", by: str = "member") -> Json:
        """A stranger's comes from a fork."""
        issue = self._new_issue(title, body, by)
        issue["pull_request"] = {"url": f"/repos/{self.name}/pulls/{issue['number']}"}
        source = self._fork if by == "stranger" else self._summary
        label = f"{source['full_name'].partition('/')[0]}:{head}"
        refs = {"head": {"ref": head, "label": label, "repo": source}, "base": {"ref": base, "repo": self._summary}}
        self.pulls[issue["number"]] = {key: value for key, value in issue.items() if key != "pull_request"} | refs
        return self.pull(issue["number"])

    def review(
        self,
        number: int,
        body: str | None = None,
        state: str = "changes_requested",
        lines: list[Json] | None = None,
        by: str = "member",
    ) -> None:
        """Each of `lines` has a path, a line and a body. The API gives a state in capitals, and a webhook does not."""
        review = self._add(f"pulls/{number}/reviews", body=body or "", state=state.upper(), **_author(by))
        review["submitted_at"], pull = review.pop("created_at"), self.pull(number)
        sent = review | {"body": body, "state": state}
        self._send("pull_request_review", "submitted", by, pull_request=pull, review=sent)
        for line in lines or ():
            of_review = {"pull_request_review_id": review["id"], "diff_hunk": "@@ -1 +1 @@", **_author(by)}
            comment = self._add(f"pulls/{number}/comments", **of_review | line)
            self._send("pull_request_review_comment", "created", by, pull_request=pull, comment=comment)

    def build(self, number: int, conclusion: str = "failure", log: str = "", event: str = "workflow_run") -> None:
        """A finished run of CI on a pull request. It is announced as `event`: workflow_run, or check_run."""
        pull, run_id = self.pull(number), next(self._ids)
        head, is_own = pull["head"], pull["head"]["repo"] == self._summary
        common = {"id": run_id, "name": "tests", "status": "completed", "conclusion": conclusion}
        common |= {"head_sha": head["sha"], "pull_requests": [{"number": number, "head": head}] if is_own else []}
        run = {"head_branch": head["ref"], "head_repository": head["repo"], "run_attempt": 1, "updated_at": self._now()}
        self.runs.append(common | run)
        self.jobs[run_id] = common
        self.logs[run_id] = "".join(f"2026-01-01T00:00:00.0000000Z {line}\n" for line in log.splitlines())
        check = {"check_suite": {"head_branch": head["ref"]}, "output": {"title": None, "summary": None, "text": None}}
        self._send(event, "completed", "member", **{event: common | (run if event == "workflow_run" else check)})

    def close(self, number: int) -> None:
        for closed in filter(None, (self.issues[number], self.pulls.get(number))):
            closed["state"] = "closed"

    def comments(self, number: int) -> list[str]:
        return [comment["body"] for comment in self.lists.get(f"issues/{number}/comments", [])]

    def pull(self, number: int) -> Json:
        """With its branch's commit as it is now."""
        pull = self.pulls[number]
        return pull | {"head": pull["head"] | {"sha": self.commit_of(pull["head"]["ref"])}}

    def commit_of(self, branch: str) -> str:
        """Empty if there is no such branch."""
        command = ["git", f"--git-dir={self.remote}", "for-each-ref", "--format=%(objectname)", f"refs/heads/{branch}"]
        return subprocess.check_output(command, text=True).strip()

    @property
    def _summary(self) -> Json:
        return {"id": 1, "full_name": self.name, "default_branch": "main"}

    @property
    def _fork(self) -> Json:
        return self._summary | {"id": 2, "full_name": f"stranger/{self.name.partition('/')[2]}"}

    def _new_issue(self, title: str, body: str | None, by: str) -> Json:
        number = len(self.issues) + 1
        issue = {"number": number, "title": title, "body": body, "state": "open", "labels": [], **_author(by)}
        return self.issues.setdefault(number, issue)

    def _add(self, path: str, /, **fields: Any) -> Json:
        self.lists.setdefault(path, []).append(added := {"id": next(self._ids), "created_at": self._now(), **fields})
        return added

    def _now(self) -> str:
        """A second later each time, so that things sort in the order in which they happened."""
        return f"{self._began + timedelta(seconds=next(self._ids)):%Y-%m-%dT%H:%M:%SZ}"

    def _send(self, event: str, action: str, by: str, **fields: Json) -> None:
        self._announce(event, {"action": action, **fields, "repository": self._summary, "sender": _user(by)})


def _user(login: str) -> Json:
    return {"login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


def _author(login: str) -> Json:
    return {"user": _user(login), "author_association": ASSOCIATIONS[login]}
