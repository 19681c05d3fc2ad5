"""The system prompt: the operator's words, the workspace's AGENTS.md, its skills and the servers' instructions.

Nothing in it varies from task to task (no clock, id or path), so tasks of one agent share a cached prefix.
"""

from __future__ import annotations

import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from treadle.config.files import decode_text, read_bytes
from treadle.core.clip import head_and_tail, one_line
from treadle.core.values import Result, ToolSpec
from treadle.errors import TreadleError
from treadle.runtime.acceptance.review import Review
from treadle.runtime.acceptance.scanning import digest_of, is_linked, name_of, skills_in, skills_of
from treadle_servers.paths import follow
from treadle_servers.protection import GUIDES
from treadle_servers.reach import Reach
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
MAX_GUIDE_BYTES = 32_000
MAX_SKILLS = 100
MAX_SKILL_FILES = 200  # that are looked at
MAX_REPORTS = 10  # of instructions that are passed over, on one task
MAX_FRONT_MATTER = 10_000
FRONT_MATTER = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---", re.DOTALL)


@dataclass
class Guide:
    text: str = ""
    path: Path | None = None  # of that text
    skills: dict[str, tuple[str, Path]] = field(default_factory=dict)  # name -> description, folder
    warnings: list[str] = field(default_factory=list)


def system_prompt(
    system: str | None, guide: Guide, servers: Sequence[tuple[str, str]], deferred: Sequence[ToolSpec]
) -> str:
    parts = [DEFAULT if system is None else system.strip()]
    if guide.text:
        parts.append(f"# This workspace's instructions\n\n{guide.text}")
    if guide.skills:
        listed = "\n".join(f"- {name}: {description}" for name, (description, _) in guide.skills.items())
        parts.append(f"# Skills\n\nRead one with read_skill when it fits the task.\n{listed}")
    parts += (f"# From the {name} server\n\n{text}" for name, text in servers)
    if deferred:
        counts = ", ".join(f"{name} ({n})" for name, n in Counter(tool.server for tool in deferred).items())
        parts.append(f"# More tools\n\nFind these servers' tools with search_tools: {counts}.")
    return "\n\n".join(filter(None, parts))


def gather(confinement: Confinement, config: Path, review: Review) -> Guide:
    """Only what the review found loadable is loaded."""
    guide, files = Guide(), _Files(Reach.of(confinement), config.resolve(), review)
    _add_guide(guide, files)
    skills = [*skills_in(files.config / "skills"), *skills_of(files.workspace)][:MAX_SKILL_FILES]
    for folder in (folder for folder in skills if name_of(folder) not in review.passed_over):
        try:
            name, description = _front_matter(files.read(folder / "SKILL.md"), folder / "SKILL.md")
            if len(guide.skills) == MAX_SKILLS:
                raise TreadleError(f"{folder / 'SKILL.md'} is left out: at most {MAX_SKILLS} skills are listed.")
            guide.skills.setdefault(name, (description, folder))
        except TreadleError as error:
            guide.warnings.append(str(error))
    guide.warnings += _reports(review, guide, files.workspace)
    return guide


def read_skill(confinement: Confinement, config: Path, review: Review, name: str, file: str = "SKILL.md") -> Result:
    skills = gather(confinement, config, review).skills
    try:
        if name not in skills:
            raise TreadleError(_why_no_skill(skills, review))
        folder = skills[name][1]
        if not (real := (folder / file).resolve()).is_relative_to(folder.resolve()):
            raise TreadleError(f"{file} is outside the skill's folder.")
        files = _Files(Reach.of(confinement), config.resolve(), review)
        text = files.read(folder / real.relative_to(folder.resolve())).strip() or "(empty)"
        return Result(text=text + _where(folder, files) if file == "SKILL.md" else text)
    except (TreadleError, ValueError, RuntimeError, OSError) as error:
        return Result(text=str(error), is_error=True)


@dataclass(frozen=True)
class _Files:
    reach: Reach
    config: Path
    review: Review

    @property
    def workspace(self) -> Path:
        return self.reach.workspace

    def is_operators(self, path: Path) -> bool:
        return path.is_relative_to(self.config / "skills")

    def read(self, path: Path) -> str:
        """Raises TreadleError for a file that must not be loaded, or cannot be."""
        real = follow(path)[0]
        # A link in a stranger's repository must not lift a file from elsewhere into the prompt.
        if not self.is_operators(path) and (not real.is_relative_to(self.workspace) or self.reach.hides(real)):
            raise TreadleError(f"{path} links to a file outside the workspace, so it is left out. Copy it in.")
        data = read_bytes(path)
        if not self._is_beyond_tasks(path) and (path, digest_of(data)) not in self.review.loadable:
            raise TreadleError(f"{path} is left out: it has only just changed, or is no part of its skill.")
        return decode_text(data, path).replace("\r\n", "\n").replace("\r", "\n")

    def _is_beyond_tasks(self, path: Path) -> bool:
        """In the config folder itself."""
        return self.is_operators(path) and not is_linked(self.config.joinpath(*path.relative_to(self.config).parts[:2]))


def _add_guide(guide: Guide, files: _Files) -> None:
    """A guide that is passed over gives way to its last accepted text, or if it has none, to the next guide."""
    paths, earlier = (files.workspace / name for name in GUIDES), files.review.earlier
    passed_over = files.review.passed_over
    guide.path = next(
        (path for path in paths if path in earlier or (path.is_file() and name_of(path) not in passed_over)), None
    )
    if guide.path is None:
        return
    try:
        text = (earlier.get(guide.path) or files.read(guide.path)).strip()
    except TreadleError as error:
        guide.warnings.append(str(error))
        return
    guide.text = head_and_tail(text, MAX_GUIDE_BYTES)
    if guide.text != text:
        guide.warnings.append(f"{guide.path} is over {MAX_GUIDE_BYTES:,} bytes, so its middle is left out.")


def _reports(review: Review, guide: Guide, workspace: Path) -> list[str]:
    """Of what would have been loaded."""
    unused = GUIDES[GUIDES.index(guide.path.name) + 1 :] if guide.path else ()
    skipped = {name_of(workspace / name) for name in unused}
    reports = [passed.report for path, passed in review.passed_over.items() if path not in skipped]
    if len(reports) <= MAX_REPORTS:
        return reports
    command = shlex.join(["treadle", "accept", name_of(workspace)])
    return [*reports[:MAX_REPORTS], f"{len(reports) - MAX_REPORTS} more skills are not loaded. To see them: {command}"]


def _why_no_skill(skills: Collection[str], review: Review) -> str:
    held = " One that has changed while a task could write to it is not loaded until a person accepts it."
    return f"There is no such skill. There are: {', '.join(skills) or 'none'}.{held if review.passed_over else ''}"


def _where(folder: Path, files: _Files) -> str:
    """For a skill that has scripts or other files."""
    if all(path.name == "SKILL.md" for path in folder.iterdir()):
        return ""
    real = folder.resolve()
    read_only = "" if files.reach.may_change(real) else " They are read-only."
    return f"\n\n[This skill's files are in {name_of(real)}. Commands can run its scripts from there.{read_only}]"


def _front_matter(text: str, path: Path) -> tuple[str, str]:
    import yaml

    block = match[1] if (match := FRONT_MATTER.match(text[:MAX_FRONT_MATTER])) else ""
    try:
        fields = yaml.load(block, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):  # People write unquoted colons in a description.
        fields = dict(re.findall(r"^(name|description):[ \t]*(.+)$", block, re.MULTILINE))
    if not isinstance(fields, dict) or not isinstance(description := fields.get("description"), str):
        raise TreadleError(f"{path} is left out: it must open with front matter that gives a description.")
    name = fields["name"] if isinstance(fields.get("name"), str) and fields["name"] else path.parent.name
    name, description = (text.encode(errors="replace").decode() for text in (name, description))
    return one_line(name, 64), one_line(description, 1024)
