"""What every kind of sandbox offers."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from treadle_servers.sandbox.launch import Launch


class Command(Protocol):
    """A shell that has been started, with every process that it starts in turn."""

    @property
    def guard_stop(self) -> str:
        """If a guard has stopped it: which command this is, and why. Otherwise nothing."""
        ...

    async def wait(self) -> int:
        """The shell's exit code. Processes that it started may still run."""
        ...

    async def processes(self) -> list[str]:
        """The names of those that still run."""
        ...

    async def check(self) -> None:
        """Undo what it has done so far to protected files."""
        ...

    async def explain(self, output: str) -> None:
        """If this output of the command shows that a guard refused it, leave a note that says which, and why.

        A branch's upstream that git was kept from recording is recorded now.
        """
        ...


class Sandbox(Protocol):
    """The place where one task's commands run. They share its /tmp, home folder, processes and loopback."""

    @property
    def is_alive(self) -> bool:
        """False once nothing more can run in it."""
        ...

    def start(self, launch: Launch) -> AbstractAsyncContextManager[Command]:
        """Start a command in the workspace, or raise CannotRun or OSError.

        However the block is left, the command's processes have ended by then, and the protected files are checked.
        """
        ...

    def has_files(self) -> bool:
        """Whether commands have left anything in the folders that end with the sandbox."""
        ...

    async def take_notes(self) -> list[str]:
        """What the model should be told, such as what was undone. Each note is given once."""
        ...
