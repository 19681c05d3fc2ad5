"""The skills that a model has read go with it into a fresh conversation. A summary would lose their exact steps."""

from __future__ import annotations

from treadle.core.state import State

KEPT = "You read the skill {name} earlier, and it still applies:\n{text}"
LEFT_OUT = "You also read these skills earlier. Read one again with read_skill before you go on with it: {names}."


def skills_in_use(state: State, room: int) -> list[str]:
    """The latest that fit, whole, and the names of the others."""
    parts, left_out = [], []
    for name, text in reversed(state.progress.skills.items()):
        if (size := len(text.encode())) <= room:
            room -= size
            parts.append(KEPT.format(name=name, text=text))
        else:
            left_out.append(name)
    return [*reversed(parts), *([LEFT_OUT.format(names=", ".join(left_out))] if left_out else [])]
