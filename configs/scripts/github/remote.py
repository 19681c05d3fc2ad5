"""Git between `origin` and the task's bare repository, which the model cannot reach."""

from __future__ import annotations

import base64
import os
import re
import subprocess

from rest import API, Trouble, token

UPSTREAM = "refs/treadle/upstream"  # Treadle puts the task's work on top of this.
# Git tells a refusal from an outage only in words. Trying again does not help with these.
NO_ACCESS = re.compile(r"returned error: 40[13]|could not read Username|Authentication fail|repository .* not found")
NOT_ALLOWED = "[remote rejected]"


class Repository:
    def __init__(self, path: str | None) -> None:
        if not path:
            raise Trouble('The task has no clone. Give the agent isolate = "clone".')
        self._path = path

    def commit_of(self, ref: str) -> str:
        """Empty if there is no such ref."""
        return self._git("for-each-ref", "--format=%(objectname)", ref)

    def point(self, ref: str, commit: str) -> None:
        self._git("update-ref", ref, commit)

    def commit_on_origin(self, branch: str) -> str:
        """Empty if there is no such branch."""
        return self._git("ls-remote", "origin", f"refs/heads/{branch}", remote=True).partition("\t")[0]

    def default_branch(self) -> str:
        named = self._git("ls-remote", "--symref", "origin", "HEAD", remote=True)
        return named.partition("\t")[0].removeprefix("ref: refs/heads/")

    def follow(self, ref: str) -> None:
        """Make origin's `ref` the upstream."""
        self._git("fetch", "--quiet", "--no-tags", "--no-auto-gc", "origin", f"+{ref}:{UPSTREAM}", remote=True)

    def push(self, commit: str, branch: str) -> None:
        """Never by force. If someone else has pushed, Treadle syncs, verifies and comes back."""
        try:
            self._git("push", "--quiet", "origin", f"{commit}:refs/heads/{branch}", remote=True)
        except Trouble:
            if self.commit_on_origin(branch) not in ("", self.commit_of(UPSTREAM)):
                raise Trouble(f"{branch} has new commits, which must be taken in first.", may_pass=True) from None
            raise
        self.point(UPSTREAM, commit)

    def _git(self, *arguments: str, remote: bool = False) -> str:
        command = ["git", f"--git-dir={self._path}", *arguments]
        done = subprocess.run(command, env=_environment(), capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise _trouble(arguments[0], done.stderr, remote)
        return done.stdout.strip()


def _trouble(command: str, errors: str, remote: bool) -> Trouble:
    said = " ".join(line for line in errors.splitlines() if not line.startswith("hint:"))
    message = f"git {command} failed: {said[:200].rstrip('.')}."
    if NO_ACCESS.search(errors):
        return Trouble(f"{message} Check the token and its access to Contents.")
    if NOT_ALLOWED in errors:
        return Trouble(f"{message} Check the branch's rules.")
    return Trouble(message, may_pass=remote)


def _environment() -> dict[str, str]:
    """The token goes in the environment, so that it is in no process list, and only to GitHub's own host."""
    host = API.removesuffix("/api/v3").replace("//api.", "//")
    header = "Authorization: Basic " + base64.b64encode(f"x-access-token:{token()}".encode()).decode()
    n = int(os.environ.get("GIT_CONFIG_COUNT", 0))
    settings = {f"GIT_CONFIG_KEY_{n}": f"http.{host}/.extraHeader", f"GIT_CONFIG_VALUE_{n}": header}
    return {**os.environ, **settings, "GIT_CONFIG_COUNT": str(n + 1), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
