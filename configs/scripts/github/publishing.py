"""The agents' `finish`: a comment with the task's result, or its commit as a pull request."""

from __future__ import annotations

import rest
from issues import Issue, harmless, issue_of, mark_of
from remote import UPSTREAM, Repository
from rest import Json, Trouble

MAX_TITLE_CHARACTERS = 120


def comment(task: Json) -> None:
    issue = issue_of(task)
    issue.comment_once(issue.number, task["answer_id"], harmless(task["result"]))


def publish(task: Json) -> None:
    """Push the answer's commit, if it made one. The first opens the pull request, and later answers comment on it."""
    if not task["verified"]:
        raise Trouble("Only verified work is pushed. Give the agent a [verify] table.")
    issue, repository, subject = issue_of(task), Repository(task["repository"]), task["answer_id"]
    pushed = _push(issue, repository, task)
    pull = _pull_request(issue, repository, task, has_news=bool(pushed))
    if pull and mark_of(subject) in (pull["body"] or ""):
        issue.comment_once(issue.number, subject, f"I opened #{pull['number']} with a fix.")
        return
    news = f"I pushed {pushed}, which passed the verifier." if pushed else "I have not changed any code."
    issue.comment_once(pull["number"] if pull else issue.number, subject, f"{news}\n\n{harmless(task['result'])}")


def _push(issue: Issue, repository: Repository, task: Json) -> str:
    """The commit that this answer made, also if an earlier attempt pushed it. Empty if it made none."""
    note = f"refs/treadle/answers/{task['answer_id']}"
    if task["commit"] and task["commit"] != repository.commit_of(UPSTREAM):
        repository.point(note, task["commit"])
        repository.push(task["commit"], issue.branch)
    return repository.commit_of(note)


def _pull_request(issue: Issue, repository: Repository, task: Json, has_news: bool) -> Json | None:
    """The open one, which is made if there is none. But one that a person has closed comes back only with new work."""
    pulls = issue.pull_requests("all")
    for pull in pulls:
        if pull["state"] == "open" or mark_of(task["answer_id"]) in (pull["body"] or ""):
            return pull
    if has_news or (not pulls and repository.commit_on_origin(issue.branch)):
        return _open(issue, repository, task)
    return None


def _open(issue: Issue, repository: Repository, task: Json) -> Json:
    first_line, _, explanation = harmless(task["result"]).strip().partition("\n")
    title = first_line.strip("#* ")
    if not 0 < len(title) <= MAX_TITLE_CHARACTERS:
        title, explanation = f"Fix issue #{issue.number}", harmless(task["result"])
    marks = issue.pull_request_mark + mark_of(task["answer_id"])
    body = f"{marks}\nFixes #{issue.number}.\n\n{explanation.strip()}"
    pull = {"title": title, "body": body, "head": issue.branch, "base": repository.default_branch()}
    return dict(rest.post(f"{issue.api}/pulls", pull)) | {"body": body}
