"""A `finish` command. `comment` posts the task's result on its issue, and `push` first pushes its branch.

It never reads or runs anything in the workspace: Treadle has committed the work to a repository of its own.
"""

import base64
import json
import os
import re
import subprocess
import sys
import urllib.request
from typing import Any

MARK = "<!-- treadle -->"  # The triggers pass over a comment that has it.
MAX_CHARACTERS = 60_000  # GitHub takes 65,536.
TOKEN = os.environ.get("GITHUB_TOKEN", "").strip()
API = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")


def main() -> None:
    task = json.load(sys.stdin)
    if sys.argv[1:] not in (["comment"], ["push"]):
        sys.exit("Give one argument: comment or push.")
    if not TOKEN:
        sys.exit("Set GITHUB_TOKEN for Treadle, then resume the task.")
    if not (issue := re.fullmatch(r"([\w-]+/[\w.-]+)#(\d+)", task["key"] or "")):
        sys.exit("The task has no issue. Its trigger's key must come to OWNER/REPOSITORY#NUMBER.")
    news = push(task) if sys.argv[1] == "push" else ""
    text = re.sub(r"@(?=\w)", "@\u200b", task["result"][:MAX_CHARACTERS])  # So that the model can page nobody.
    comment(issue[1], issue[2], f"{MARK}\n{news}{text}")


def push(task: dict[str, Any]) -> str:
    if not task["verified"]:
        sys.exit("Only verified work is pushed. Give the agent a [verify] table.")
    if not task["commit"]:
        return "The tests pass with no change, so there is no branch.\n\n"
    # In the environment, so that the token is in no process list, and only for GitHub's own host.
    host = API.removesuffix("/api/v3").replace("//api.", "//")
    header = "Authorization: Basic " + base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
    n = int(os.environ.get("GIT_CONFIG_COUNT", 0))
    settings = {f"GIT_CONFIG_KEY_{n}": f"http.{host}/.extraHeader", f"GIT_CONFIG_VALUE_{n}": header}
    env = {**os.environ, **settings, "GIT_CONFIG_COUNT": str(n + 1), "GIT_TERMINAL_PROMPT": "0"}
    refs = f"{task['commit']}:refs/heads/{task['branch']}"
    if subprocess.run(["git", "push", "--quiet", "origin", refs], cwd=task["repository"], env=env).returncode:
        sys.exit("The push failed. Check the token's access to the repository, then resume the task.")
    return f"The tests pass on the branch `{task['branch']}`.\n\n"


def comment(repository: str, number: str, body: str) -> None:
    headers = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
    url = f"{API}/repos/{repository}/issues/{number}/comments"
    request = urllib.request.Request(url, json.dumps({"body": body}).encode(), headers)
    request.add_unredirected_header("Authorization", f"Bearer {TOKEN}")
    try:
        urllib.request.urlopen(request, timeout=60).close()
    except OSError as error:
        sys.exit(f"GitHub did not take the comment: {error}. Check the token, then resume the task.")


if __name__ == "__main__":
    main()
