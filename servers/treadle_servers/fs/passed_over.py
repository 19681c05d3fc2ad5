"""What a list or a search did not look at, so that finding nothing is never taken for there being nothing."""

from collections import Counter, defaultdict
from enum import Enum

NAMED = 3  # for each reason
NAME_CHARACTERS = 60


class Reason(Enum):
    """Each value is what the model is told."""

    UNREADABLE = "unreadable"
    LINKED_FOLDER = "linked folders (give one as path)"
    ENCODING = "not UTF-8, so text may be missed (use a command)"
    LONG_LINE = "lines of over 1 MB, searched in pieces"
    IGNORED = "ignored by git (give one as path)"
    GIT = "git's own"
    BINARY = "binary or PDF"
    OUT_OF_REACH = "links that lead nowhere or out of reach"
    PRIVATE = "private to the operator"


# A model expects the rest to be left out, so those are told only when nothing was found.
UNEXPECTED = (Reason.UNREADABLE, Reason.LINKED_FOLDER, Reason.ENCODING, Reason.LONG_LINE)


class PassedOver:
    def __init__(self) -> None:
        self._counts = Counter[Reason]()
        self._names: defaultdict[Reason, list[str]] = defaultdict(list)

    def add(self, reason: Reason, name: str) -> None:
        self._counts[reason] += 1
        if reason is not Reason.PRIVATE and self._counts[reason] <= NAMED and len(name) <= NAME_CHARACTERS:
            self._names[reason].append(name)

    def note(self, reasons: tuple[Reason, ...] = tuple(Reason)) -> str:
        """A line on what was passed over for these reasons, or nothing."""
        parts = [f"{reason.value}: {self._listed(reason)}" for reason in reasons if self._counts[reason]]
        return f"[Passed over: {'; '.join(parts)}.]" if parts else ""

    def _listed(self, reason: Reason) -> str:
        names, count = self._names[reason], self._counts[reason]
        if not names:
            return str(count)
        return ", ".join(names) + (f" and {count - len(names)} more" if count > len(names) else "")
