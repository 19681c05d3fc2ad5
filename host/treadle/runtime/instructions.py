"""The system prompt: the operator's words, the workspace's guides, its skills and the servers' instructions.

Nothing in it varies from task to task (no clock, id or path), so tasks of one agent share a cached prefix.
"""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from treadle.core.values import Result, ToolSpec
from treadle.errors import TreadleError
from treadle.runtime.acceptance.review import Review
from treadle.runtime.acceptance.scanning import name_of
from treadle.runtime.guides import Guides, load_guides
from treadle.runtime.instruction_reader import Reader
from treadle.runtime.skills import Skill, load_skills, skill_text
from treadle_servers.instruction_files import SKILL_FOLDERS
from treadle_servers.paths import under
from treadle_servers.settings import Confinement

DEFAULT = (
    "You are an agent working unattended, so nobody can answer questions. Use the tools to do the task; paths are "
    "relative to your workspace. When it is done, reply with the result and call no tool. If it cannot be done, or "
    "you need an answer or a decision to go on, call give_up and say why: any other final reply reports it as done."
)
DEFAULT_WITH_QUESTIONS = (
    "You are an agent working unattended. Use the tools to do the task; paths are relative to your workspace. When it "
    "is done, reply with the result and call no tool. If you need an answer or a decision to go on, call ask_user. If "
    "it cannot be done, call give_up and say why: any other final reply reports it as done."
)
MAX_REPORTS = 10  # of instructions that are passed over, on one task


@dataclass(frozen=True)
class Gathered:
    guides: Guides
    skills: dict[str, Skill]  # by name
    warnings: list[str]

    @property
    def has_more_to_read(self) -> bool:
        return bool(self.skills or self.guides.on_demand)


def system_prompt(
    system: str | None, gathered: Gathered, servers: Sequence[tuple[str, str]], deferred: Sequence[ToolSpec]
) -> str:
    parts = [DEFAULT if system is None else system.strip(), *gathered.guides.sections]
    if folders := ", ".join(gathered.guides.on_demand):
        parts.append(
            "# Folders with instructions of their own\n\nBefore you work in one of these, read its instructions: "
            f"call read_skill with the folder as the name. {folders}"
        )
    if gathered.skills:
        listed = "\n".join(f"- {name}: {skill.description}" for name, skill in gathered.skills.items())
        parts.append(f"# Skills\n\nRead one with read_skill when it fits the task.\n{listed}")
    parts += (f"# From the {name} server\n\n{text}" for name, text in servers)
    if deferred:
        counts = ", ".join(f"{name} ({n})" for name, n in Counter(tool.server for tool in deferred).items())
        parts.append(f"# More tools\n\nFind these servers' tools with search_tools: {counts}.")
    return "\n\n".join(filter(None, parts))


def gather(confinement: Confinement, config: Path, review: Review) -> Gathered:
    """Only what the review found loadable is loaded."""
    reader = Reader(confinement, config.resolve(), review)
    guides = load_guides(reader)
    warnings = list(guides.warnings)
    skills = load_skills(reader, warnings)
    return Gathered(guides, skills, warnings + _reports(reader, guides))


def read_skill(confinement: Confinement, config: Path, review: Review, name: str, file: str = "SKILL.md") -> Result:
    """Or the guides of a subfolder, for which the system prompt had no room."""
    gathered = gather(confinement, config, review)
    try:
        if name in gathered.skills:
            reader = Reader(confinement, config.resolve(), review)
            return Result(text=skill_text(reader, gathered.skills[name].folder, file))
        if text := gathered.guides.on_demand.get(f"{name.rstrip('/')}/"):
            return Result(text=text)
        raise TreadleError(_why_no_skill(gathered.skills, review))
    except (TreadleError, ValueError, RuntimeError, OSError) as error:
        return Result(text=str(error), is_error=True)


def _reports(reader: Reader, guides: Guides) -> list[str]:
    """Of what would have been loaded."""
    if not reader.review.passed_over:
        return []
    roots = (*reader.review.folders.above, reader.workspace)
    skills = [Path(name_of(top)) for top in (reader.config, *(root / name for root in roots for name in SKILL_FOLDERS))]
    reports = [
        passed.report
        for path, passed in reader.review.passed_over.items()
        if path in guides.wanted or under(Path(path), skills)
    ]
    if len(reports) <= MAX_REPORTS:
        return reports
    command = shlex.join(["treadle", "accept", name_of(reader.top)])
    return [*reports[:MAX_REPORTS], f"{len(reports) - MAX_REPORTS} more are not loaded. To see them: {command}"]


def _why_no_skill(skills: Collection[str], review: Review) -> str:
    held = " One that has changed while a task could write to it is not loaded until a person accepts it."
    return f"There is no such skill. There are: {', '.join(skills) or 'none'}.{held if review.passed_over else ''}"
