"""Remembering what was found in some folders for as long as the kernel reports no change to it.

Each file is watched as well as its folder, since a write through another hard link is not reported to the folder. The
kernel queues a report before the change returns. Where there are no reports, nothing is remembered.
"""

import threading
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

from inotify_simple import INotify, flags

from treadle_servers.git.finding import most_watches, reports_changes

MAX_MEMORIES = 8
LIFE_SECONDS = 600  # Then a memory's watches are given back.
ANY_CHANGE = (
    flags.MODIFY | flags.CLOSE_WRITE | flags.ATTRIB | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
) | (flags.DELETE_SELF | flags.MOVE_SELF)

Found = TypeVar("Found")
Watch = Callable[[str], None]


class Memory(Generic[Found]):
    """What was found under each name in one folder."""

    def __init__(self, folder: Path, inotify: INotify | None) -> None:
        self._folder, self._inotify = str(folder), inotify
        self._lock = threading.Lock()
        self._found: dict[str, Found] = {}
        self._names: defaultdict[int, set[str]] = defaultdict(set)  # by the number of each watch
        self._top: int | None = None  # the watch on the folder itself
        self.is_closed = False
        self._expiry = threading.Timer(LIFE_SECONDS, self.close)
        self._expiry.daemon = True
        self._expiry.start()

    @property
    def watches(self) -> int:
        return len(self._names)

    def look(self, names: list[str], find: Callable[[str, Watch], Found]) -> dict[str, Found]:
        """`find` is called for the names that are not remembered. It must watch each path before it relies on it."""
        with self._lock:
            self._forget_what_changed()
            self._top = self._watch(self._folder)
            found = {name: self._found[name] if name in self._found else self._find(name, find) for name in names}
            self._found = dict(found) if self._inotify and self._top else {}
            return found

    def remembered(self) -> dict[str, Found]:
        """Each is the very object that `look` gave, if nothing has changed there since."""
        with self._lock:
            self._forget_what_changed()
            return dict(self._found)

    def close(self) -> None:
        self._expiry.cancel()
        with self._lock:
            self.is_closed = True
            self._give_up()

    def _find(self, name: str, find: Callable[[str, Watch], Found]) -> Found:
        def watch(path: str) -> None:
            if number := self._watch(path):
                self._names[number].add(name)

        return find(name, watch)

    def _watch(self, path: str) -> int | None:
        if sum(memory.watches for memory in list(_memories.values())) >= most_watches() // 2:
            self._give_up()
        try:
            return self._inotify.add_watch(path, ANY_CHANGE | flags.DONT_FOLLOW) if self._inotify else None
        except (FileNotFoundError, NotADirectoryError):
            return None  # Its folder reports that.
        except OSError:
            self._give_up()
            return None

    def _forget_what_changed(self) -> None:
        for number, mask, _, name in self._inotify.read(timeout=0) if self._inotify else ():
            if mask & flags.Q_OVERFLOW or (number == self._top and not name):
                self._found.clear()
            for changed in [name] if number == self._top else self._names.get(number, ()):
                self._found.pop(changed, None)
            if mask & flags.IGNORED:
                self._names.pop(number, None)

    def _give_up(self) -> None:
        if self._inotify:
            self._inotify.close()
        self._inotify, self._found = None, {}
        self._names.clear()


_memories: dict[object, Memory[Any]] = {}
_memories_lock = threading.Lock()


def memory_of(folder: Path, purpose: object) -> Memory[Any]:
    """The one that this process has for a folder and a purpose. Past the limit, the oldest makes way."""
    key = folder, purpose
    with _memories_lock:
        if key in _memories and _memories[key].is_closed:
            del _memories[key]
        if key not in _memories:
            if len(_memories) == MAX_MEMORIES:
                _memories.pop(next(iter(_memories))).close()
            _memories[key] = Memory(folder, _inotify_for(folder))
        return _memories[key]


def _inotify_for(folder: Path) -> INotify | None:
    try:
        return INotify() if reports_changes(folder) else None
    except OSError:  # This user has as many as they may.
        return None
