"""The skills that a task is offered, and reading one."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from treadle.core.clip import one_line
from treadle.errors import TreadleError
from treadle.runtime.acceptance.scanning import name_of, skill_folders_of, skills_of
from treadle.runtime.front_matter import front_matter
from treadle.runtime.instruction_reader import Reader
from treadle_servers.instruction_files import skills_in
from treadle_servers.paths import read_small, under

MAX_SKILLS = 100
MAX_SKILL_FILES = 200  # that are looked at
TRUE = ("true", "yes", "on", "1")
ONLY_WHEN_NAMED = re.compile(rb"""(?mi)^[^#\n]*allow_implicit_invocation["']?\s*:\s*["']?(false|no|off)\b""")  # Codex's


class Skill(NamedTuple):
    description: str
    folder: Path


def load_skills(reader: Reader, warnings: list[str]) -> dict[str, Skill]:
    """By name. The config folder's come first, and then the nearest."""
    roots = (reader.workspace, *reversed(reader.review.folders.above))
    folders = [*skills_in(reader.config / "skills"), *(skill for root in roots for skill in skills_of(root))]
    skills: dict[str, Skill] = {}
    for folder in folders[:MAX_SKILL_FILES]:
        if name_of(folder) not in reader.review.passed_over:
            try:
                _add(skills, folder, front_matter(reader.read(folder / "SKILL.md", folder)))
            except TreadleError as error:
                warnings.append(str(error))
    warnings += _misnamed([reader.config / "skills", *skill_folders_of(reader.workspace)])
    return skills


def _add(skills: dict[str, Skill], folder: Path, fields: dict[str, str]) -> None:
    path = name_of(folder / "SKILL.md")
    if _is_for_people_to_start(folder, fields):
        return
    if not (description := f"{fields.get('description', '')} {fields.get('when-to-use', '')}".strip()):
        raise TreadleError(f"{path} is left out: it must open with front matter that gives a description.")
    if len(skills) == MAX_SKILLS:
        raise TreadleError(f"{path} is left out: at most {MAX_SKILLS} skills are listed.")
    name, skill = (
        one_line(fields.get("name") or name_of(Path(folder.name)), 64),
        Skill(one_line(description, 1024), folder),
    )
    is_grouped = folder.parent.name != "skills"
    if name in skills and is_grouped and skills[name].description != skill.description:
        name = f"{name_of(Path(folder.parent.name))}/{name}"
    skills.setdefault(name, skill)


def _is_for_people_to_start(folder: Path, fields: dict[str, str]) -> bool:
    """Its author has said that a model must not choose it, as for one that deploys."""
    if fields.get("disable-model-invocation", "").strip("“”‘’ ").lower() in TRUE:
        return True
    return bool(ONLY_WHEN_NAMED.search(read_small((folder / "agents/openai.yaml").resolve(), 10_000)))


def _misnamed(tops: list[Path]) -> list[str]:
    """These work where file names ignore case."""
    found: list[Path] = []
    for top in tops:
        with suppress(OSError):
            found += (path for path in top.glob("*/[sS][kK][iI][lL][lL].[mM][dD]") if path.name != "SKILL.md")
    lone = [path for path in found if not path.with_name("SKILL.md").exists()]
    return [f"{name_of(path)} is left out: name it SKILL.md, in capitals." for path in lone]


def skill_text(reader: Reader, folder: Path, file: str) -> str:
    """Raises TreadleError, or what resolving a bad path does."""
    if not (real := (folder / file).resolve()).is_relative_to(folder.resolve()):
        raise TreadleError(f"{file} is outside the skill's folder.")
    text = reader.read(folder / real.relative_to(folder.resolve()), folder).strip() or "(empty)"
    return text + _where(folder, reader) if file == "SKILL.md" else text


def _where(folder: Path, reader: Reader) -> str:
    """For a skill that has scripts or other files."""
    if all(path.name == "SKILL.md" for path in folder.iterdir()):
        return ""
    real = folder.resolve()
    if not under(real, reader.reach.readable):
        return "\n\n[This skill's files are outside your workspace. Read them with read_skill.]"
    read_only = "" if reader.reach.may_change(real) else " They are read-only."
    return f"\n\n[This skill's files are in {name_of(real)}. Commands can run its scripts from there.{read_only}]"
