"""Text that is typed into a job may be a command, so whatever restricts commands restricts it too.

It is judged together with what was typed before it and is not yet a whole command, so that sending it in pieces
changes nothing.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence

from treadle.core.gates.rules import Gates, Resolve, Verdict, restrictions
from treadle.core.values import Json, ToolSpec

UNKNOWN_KEYS = "\x1b"  # stands for keys that may or may not have been typed
CTRL_C, CTRL_D = "\x03", "\x04"
# Keys with which a terminal or a shell rewrites the line: erasing, arrows, history, and Tab after a word.
_EDITING = re.compile(r"[\0-\x02\x05-\x08\x0b\x0c\x0e-\x1f\x7f]|\S *+\t")
# Lines that are complete: none ends inside quotes, or in a backslash.
_WHOLE_LINES = re.compile(r"""(?:(?:[^'"\\\n]++|\\.|'[^']*+'|"(?:[^"\\]++|\\.)*+")*+\n)*+""", re.DOTALL)


def is_job_input(tool: ToolSpec) -> bool:
    return tool.remote_name == "input" and tool.parameters.get("required") == ["id", "text"]


def is_job_output(tool: ToolSpec) -> bool:
    return tool.remote_name == "output" and tool.read_only and "stop" in tool.parameters.get("properties", ())


def run_tool(tool: ToolSpec) -> ToolSpec:
    """The tool that starts the jobs that this one types into, as far as rules and hooks need know it."""
    return ToolSpec(name=tool.name.removesuffix("input") + "run", description="", parameters={})


def readings(unfinished: str, text: str) -> list[str]:
    """The commands that the job may take it for. Ctrl-C discards the line in one program, and not in another."""
    typed = _as_received(unfinished + text).replace(CTRL_D, "")
    return list(dict.fromkeys(typed.replace(CTRL_C, effect).removesuffix("\n") for effect in ("\n", "")))


def objections(
    gates: Gates, tool: ToolSpec, arguments: Json, commands: Sequence[str], resolve: Resolve, always: Collection[str]
) -> Iterator[Verdict]:
    """What the rules that ask or deny hold against these readings. A rule that allows a command allows no typing."""
    tests: list[tuple[ToolSpec, Json | None]]
    for command in commands:
        if _EDITING.search(command):
            tests = [(run_tool(tool), None)]
            why = ", which may match what is typed with keys such as Backspace, Tab and arrows"
        else:
            tests = [(run_tool(tool), {"command": command}), (tool, arguments | {"text": command})]
            why = ", which judges typed text together with what it follows"
        for judged_as, judged in tests:
            for verdict in restrictions(gates, judged_as, judged, resolve):
                if verdict.decision == "deny" or judged_as.name not in always:
                    yield Verdict(verdict.decision, verdict.reason + why)


def unfinished_part(typed: str) -> str:
    """What follows the last whole command."""
    typed = _as_received(typed)
    whole = _WHOLE_LINES.match(typed)
    assert whole
    return typed[whole.end() :]


def _as_received(typed: str) -> str:
    return typed.replace("\r", "\n")
