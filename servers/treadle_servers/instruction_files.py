"""Which files instruct a task: guides, their imports, and skills. The host loads them, and the servers guard them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from treadle_servers.paths import follow, read_small, under

MAIN_GUIDES = ("AGENTS.override.md", "AGENTS.md", "CLAUDE.md")  # Of these, a folder's first is loaded.
ADDED_GUIDES = (".claude/CLAUDE.md", "CLAUDE.local.md", ".claude/rules")
OTHER_GUIDES = ("GEMINI.md", ".github/copilot-instructions.md", ".cursor/rules", ".cursorrules")  # failing all those
GUIDES = (*MAIN_GUIDES, *ADDED_GUIDES, *OTHER_GUIDES)
RULE_FOLDERS = (".claude/rules", ".cursor/rules")
SKILL_FOLDERS = (".agents/skills", ".claude/skills", ".codex/skills", ".cursor/skills")
INSTRUCTIONS = (*GUIDES, *SKILL_FOLDERS)
MARKDOWN = (".md", ".mdc", ".markdown")
PROSE = (*MARKDOWN, ".rst")

MAX_RULES = 100  # in one folder of them
MAX_IMPORTS = 100  # of one file, and in all from one folder's guides
MAX_GROUP_DEPTH = 3  # folders between a folder of skills and a skill
MAX_FOLDERS = 2000  # that are looked at for skills or rules
_FENCE = re.compile(r"[ \t>]*(`{3,}|~{3,})")
_CODE_SPAN = re.compile(r"``.{1,2000}?``|`[^`]{1,2000}`")
_IMPORT = re.compile(r"(?<![^\s(*_])@((?:\\ |[^\s\0`@]){1,300})")


def guides_in(folder: Path, names: Iterable[str] = GUIDES) -> list[Path]:
    """Those that are there. A folder of rules stands for its Markdown files."""
    found: list[Path] = []
    for name in names:
        if os.path.lexists(f"{folder}/{name}"):
            found += islice(_rules_in(folder / name), MAX_RULES) if name in RULE_FOLDERS else [folder / name]
    return found


def _rules_in(top: Path) -> Iterator[Path]:
    for folder, folders, files in islice(os.walk(top), MAX_FOLDERS):
        folders.sort()
        yield from (Path(folder, name) for name in sorted(files) if name.endswith(MARKDOWN))


def is_guide(path: Path) -> bool:
    """By its name, wherever it is."""
    text = str(path)
    in_rules = path.suffix in MARKDOWN and any(f"/{name}/" in text for name in RULE_FOLDERS)
    return in_rules or any(text.endswith(f"/{name}") for name in GUIDES)


def imports_in(text: str, file: Path) -> dict[Path, str]:
    """What each `@path` outside code would name, with the words as written. Most name nothing, as `@alice` does."""
    if file.suffix not in MARKDOWN or "@" not in text:
        return {}
    words = (match[1] for line in _prose(text) for match in _IMPORT.finditer(_CODE_SPAN.sub(" ", line)))
    names = (word.partition("#")[0].rstrip(".,;:!?)*_\"'").replace("\\ ", " ") for word in words)
    return {Path(os.path.normpath(file.parent / name)): name for name in islice(filter(None, names), 10 * MAX_IMPORTS)}


def _prose(text: str) -> Iterator[str]:
    open_fence = ""
    for line in text.splitlines():
        fence = match[1] if (match := _FENCE.match(line)) else ""
        if open_fence:
            open_fence = "" if fence.startswith(open_fence) else open_fence
        elif not (open_fence := fence):
            yield line


def may_be_imported(path: Path, top: Path) -> bool:
    """Not from outside `top`, and no dotfile such as .env. Tools keep Markdown in folders such as .claude."""
    for each in (path, follow(path)[0]):
        if each == top or not under(each, [top]):
            return False
        dotted = [part for part in each.relative_to(top).parts if part.startswith(".")]
        if dotted and (each.name in dotted or ".git" in dotted or each.suffix not in MARKDOWN):
            return False
    return True


def leads_to_a_dotfile(path: Path, top: Path) -> bool:
    """Whether it is a link to such as .env or .git/config, which an import could not reach. .cursorrules is a guide."""
    real = follow(path)[0]
    is_renamed_dotfile = real.name.startswith(".") and real.name != path.name and not is_guide(real)
    return is_renamed_dotfile or under(real, [top / ".git"])


def imported_by(guides: Iterable[Path], may_import: Callable[[Path], bool]) -> list[Path]:
    """The files that the guides import, and that those do in turn."""
    files = list(guides)
    count = len(files)
    for file in files:  # It grows meanwhile.
        named = imports_in(read_small(follow(file)[0]).decode("utf-8-sig", "replace"), file)
        new = (path for path in named if path not in files and os.path.isfile(path) and may_import(path))  # noqa: PTH113
        files += islice(new, count + MAX_IMPORTS - len(files))
    return files[count:]


def skills_in(top: Path) -> list[Path]:
    """Each folder that has a SKILL.md, in group folders too. What is inside a skill is part of it."""
    skills, pending = [], [(top, 0)]
    for folder, depth in islice(pending, MAX_FOLDERS):  # It grows meanwhile.
        with suppress(OSError):
            for path in sorted(folder.iterdir()):
                if os.path.exists(path / "SKILL.md"):  # noqa: PTH110 - this one never raises
                    skills.append(path)
                elif depth < MAX_GROUP_DEPTH and path.name not in (".git", "node_modules") and path.is_dir():
                    pending.append((path, depth + 1))
    return skills


def is_linked(skill: Path, top: Path) -> bool:
    """Whether a skill under `top`, or its SKILL.md, is really kept elsewhere."""
    return follow(skill / "SKILL.md")[0] != follow(top)[0] / skill.relative_to(top) / "SKILL.md"
