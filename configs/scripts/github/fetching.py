"""The agent's `sync`: fetch what the work must go on top of, and print what the model would not know otherwise."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from itertools import islice

import rest
from issues import Issue, find_issue
from recap import recap
from remote import UPSTREAM, Repository
from rest import Json, Trouble

FAILED = ("failure", "timed_out")
MAX_JOBS = 3
LOG_LINES = 80
LINE_CHARACTERS = 300
NOISE = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z |\x1b\[[\d;]*m")  # a timestamp, or a colour


def sync(task: Json) -> None:
    """Follow the issue's branch or, while there is none, the default branch."""
    repository, issue = Repository(task["repository"]), find_issue(task)
    # The triggers' prompt for a label has the issue's text already, as it was when the label was put on.
    if issue and task["occasion"] == "start" and not task["prompt"].startswith(f"Fix issue #{issue.number}:"):
        print(*recap(issue), sep="\n\n", end="\n\n")
    before_checks = task["occasion"] == "answer"
    if issue and repository.commit_on_origin(issue.branch):
        repository.follow(f"refs/heads/{issue.branch}")
        if not before_checks:
            _print_failed_builds(issue, repository.commit_of(UPSTREAM))
    elif not before_checks:  # Or a busy default branch would put off every answer.
        repository.follow("HEAD")


def builds(issue: Issue, commit: str) -> Iterator[Json]:
    """The runs of GitHub Actions for that commit, but for any of a fork's."""
    for run in rest.every(f"{issue.api}/actions/runs", "workflow_runs", head_sha=commit, branch=issue.branch):
        if (run.get("head_repository") or {}).get("full_name", "").lower() == issue.repository.lower():
            yield run


def _print_failed_builds(issue: Issue, commit: str) -> None:
    """Treadle shows this to the model as untrusted data. The work can go on without it."""
    try:
        for job in islice(_failed_jobs(issue, commit), MAX_JOBS):
            print(f"The log of the failed job {job['name']}, for commit {commit[:7]}:")
            print(_end_of_log(issue, job), end="\n\n")
    except Trouble as trouble:
        print(f"The logs of any failed builds could not be read. {trouble}")


def _failed_jobs(issue: Issue, commit: str) -> Iterator[Json]:
    for run in builds(issue, commit):
        if run["conclusion"] != "success":  # One job may have failed while the others still run.
            jobs = rest.every(f"{issue.api}/actions/runs/{run['id']}/jobs", "jobs")
            yield from (job for job in jobs if job["conclusion"] in FAILED)


def _end_of_log(issue: Issue, job: Json) -> str:
    """The lines up to its last error, since the runner's cleaning up follows that."""
    recent: deque[str] = deque(maxlen=LOG_LINES)
    until_error: list[str] = []
    for line in rest.lines(f"{issue.api}/actions/jobs/{job['id']}/logs"):
        recent.append(NOISE.sub("", line).rstrip()[:LINE_CHARACTERS])
        if recent[-1].startswith("##[error]"):
            until_error = list(recent)
    return "\n".join(until_error or recent)
