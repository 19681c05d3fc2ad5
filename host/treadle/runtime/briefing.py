"""What a model is told of its circumstances, whatever its agent's `system` says.

It differs between tasks, so it follows the prompt in the first message, and the cached prefix stays the same.
"""

from __future__ import annotations

import json
import platform
from collections.abc import Callable, Collection, Iterator
from datetime import datetime

from treadle.core.budget.limits import Budget
from treadle.core.clip import head_and_tail
from treadle.core.events import TaskCreated, TaskPrepared
from treadle.core.own_tools import WAIT
from treadle.core.policy import Verify
from treadle.core.values import Json
from treadle.runtime.effective_config import EffectiveConfig
from treadle_servers.settings import Confinement

MAX_LISTED = 12
MAX_QUOTED_BYTES = 2000  # of a command, a rubric or a schema


def briefing(
    task: TaskCreated, prepared: TaskPrepared, effective: EffectiveConfig, redact: Callable[[str], str], own_shell: bool
) -> str:
    """`own_shell` is false if a drop-in has replaced our shell server, so that we know nothing of its sandbox."""
    tools = {tool.name for tool in (*prepared.tools, *prepared.deferred)}
    lines = [
        f"Started: {datetime.fromtimestamp(prepared.at).astimezone():%a %Y-%m-%d %H:%M %Z}",
        f"Platform: {platform.system()} {platform.machine()}",
    ]
    if own_shell and "shell__run" in tools:
        lines.append(f"Commands: {_commands(effective)}")
    waits_count = " (waiting counts)" if task.foreground and WAIT.name in tools else ""
    lines.append(f"Budget: {_budget(task.budget)}{waits_count}")
    # As the operator wrote it: the prepared one also protects programs that do not exist.
    verify = prepared.verify and (task.verify or effective.agent.verify or prepared.verify)
    lines += _checks(verify, task.result_schema, redact) if verify else ["Verifier: none"]
    lines += _scratch(task, effective.agent.commit_new)
    return redact("\n".join(["<environment>", *lines, "</environment>"]))


def _commands(effective: EffectiveConfig) -> str:
    confinement = effective.scope.confinement
    if effective.policy.unsandboxed or not confinement.sandbox:
        return "not sandboxed"
    writable = _listed(["workspace", "private /tmp and home", *confinement.write])
    readable = f"; can read {_listed(confinement.read)}" if confinement.read else ""
    return f"sandboxed; can run jobs; can write {writable}{readable}; network: {_network(confinement)}"


def _network(confinement: Confinement) -> str:
    if not confinement.hosts:
        return "open" if confinement.network else "only localhost"
    writes = confinement.proxy.write_urls
    credentials = f"; credentials are added to writes under {_listed(writes)}" if writes else ""
    return f"localhost, and through a preset proxy only {_listed(confinement.hosts)}{credentials}"


def _scratch(task: TaskCreated, commit_new: Collection[str] | None) -> Iterator[str]:
    if task.clone_of and commit_new is not None:
        matching = f"they match {_listed(commit_new)}, or " if commit_new else ""
        yield f"New files are kept only if {matching}you `git add` them. Others are removed as scratch when you answer."


def _budget(budget: Budget) -> str:
    return f"${budget.usd:g}, {budget.steps:,} steps, {budget.tokens:,} tokens, {budget.seconds:,.10g} s"


def _checks(verify: Verify, asked_for: Json | None, redact: Callable[[str], str]) -> Iterator[str]:
    def quoted(text: str) -> str:
        return head_and_tail(redact(text.strip()), MAX_QUOTED_BYTES)  # A cut could hide a secret from redaction.

    yield f"Your final answer is verified (attempts: {verify.attempts}):"
    if asked_for is not None:  # Whole, since the operator's prompt cannot have explained it.
        yield f"- It must be JSON that fits this schema: {json.dumps(asked_for, ensure_ascii=False)}"
    if verify.result_schema not in (None, asked_for):
        yield f"- It must be JSON that fits this schema: {quoted(json.dumps(verify.result_schema, ensure_ascii=False))}"
    if verify.protect:
        yield f"- These files must stay as they are: {_listed(verify.protect)}"
    if verify.allow_new:
        yield f"- But you may add files, other than a conftest or settings, that match: {_listed(verify.allow_new)}"
    if verify.command:
        yield f"- This must exit 0, with your jobs stopped and without your /tmp or home: {quoted(verify.command)}"
    if verify.rubric:
        yield f"- A model judges it by this rubric: {quoted(verify.rubric)}"


def _listed(items: Collection[str]) -> str:
    more = f" and {len(items) - MAX_LISTED} more" if len(items) > MAX_LISTED else ""
    return ", ".join(list(items)[:MAX_LISTED]) + more
