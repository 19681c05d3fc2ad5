"""To deliver a file is to read it out to someone, so whatever restricts reading a path restricts delivering it too."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator

from treadle.core.gates.rules import Gates, Resolve, Verdict, restrictions
from treadle.core.values import Json, ToolSpec

DELIVER = ToolSpec(
    name="deliver",
    description="Hand a finished file to the user: a copy of it, as it is now, is kept with the task for them to "
    "download. Use it for a result that is a file, such as a report, a picture or an archive. Delivering a path again "
    "replaces its copy.",
    parameters={
        "type": "object",
        "properties": {"path": {"type": "string", "minLength": 1, "description": "One file in the workspace."}},
        "required": ["path"],
        "additionalProperties": False,
    },
)
READ = ToolSpec(name="fs__read", description="", parameters={}, read_only=True)  # as far as rules need know it


def is_delivering(tool: ToolSpec | None) -> bool:
    """Whether a call of this tool keeps a copy of a file. That takes effect only when its result is journalled."""
    return tool is not None and tool.name == DELIVER.name


def objections(
    all_gates: Iterable[Gates], arguments: Json, resolve: Resolve, always: Collection[str]
) -> Iterator[Verdict]:
    """What the rules that ask or deny hold against reading the file. A rule that allows a read allows no delivery."""
    for gates in all_gates:
        for verdict in restrictions(gates, READ, arguments, resolve):
            if verdict.decision == "deny" or READ.name not in always:
                yield Verdict(verdict.decision, f"{verdict.reason}, which binds a delivery too")
