"""A command as the shell is given it, with variables that keep programs from waiting for a person."""

import shutil
import signal
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from subprocess import DEVNULL

from treadle_servers.processes import minimal_env
from treadle_servers.settings import SETTINGS_VARIABLE, Confinement

MAX_COMMAND_BYTES = 120_000  # The kernel takes 128 KiB in one variable.
SUMMARY_CHARACTERS = 80
# A line of shell. When memory runs out, the kernel should pick the command rather than the daemon.
KILL_FIRST_FOR_MEMORY = "{ echo 1000 > /proc/self/oom_score_adj; } 2> /dev/null"
UNATTENDED = {
    "TERM": "dumb",
    # An editor that changes nothing, so `git rebase --continue` keeps the message.
    **dict.fromkeys(("EDITOR", "VISUAL", "GIT_EDITOR"), "true"),
    **dict.fromkeys(("PAGER", "GIT_PAGER", "MANPAGER"), "cat"),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "GH_PROMPT_DISABLED": "1",
    "SSH_ASKPASS": "false",
    "SSH_ASKPASS_REQUIRE": "force",
    "DEBIAN_FRONTEND": "noninteractive",
    "PIP_NO_INPUT": "1",
    "npm_config_yes": "true",  # as npx assumes anyway where it has no terminal
    "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0",
}
# The command travels in a variable. On the shell's command line, `pkill -f server; ./server` would match itself.
_RUN = 'eval "unset TREADLE_COMMAND; $TREADLE_COMMAND"'
# Opening its terminal again makes that the controlling one, which Ctrl-C needs.
_RUN_AS_JOB = f'{{ true <> /dev/stdin; }} 2> /dev/null; {_RUN}; set -- $?; wait; exit "$1"'


class CannotRun(Exception):
    """Nothing was started. The message gives the cause and the remedy."""


def stop_passing_on_ignored_signals() -> None:
    """Under `nohup` or `&` we ignore these, and so would every command. One that we catch is reset for them."""
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            with suppress(ValueError):  # Only the main thread may.
                signal.signal(number, lambda *_: None)


@dataclass(frozen=True)
class Launch:
    command: str
    output: int  # The descriptor that it prints to. For a job this is a terminal, and also its input.
    is_job: bool = False
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if "\0" in self.command or len(self.command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise CannotRun(f"a command may have {MAX_COMMAND_BYTES:,} bytes and no NUL. Put long text in a file.")

    @property
    def argv(self) -> list[str]:
        shell = shutil.which("bash", path="/usr/bin:/bin") or shutil.which("bash") or "/bin/sh"
        return [shell, "-c", _RUN_AS_JOB if self.is_job else _RUN]

    @property
    def summary(self) -> str:
        """For a note that may come with another command's result."""
        text = " ".join(self.command.split())
        shown = text if len(text) <= SUMMARY_CHARACTERS else f"{text[:SUMMARY_CHARACTERS]}…"
        return f"the {'job' if self.is_job else 'command'} `{shown}`"

    @property
    def input(self) -> int:
        return self.output if self.is_job else DEVNULL

    @property
    def grace_seconds(self) -> float:
        """Between asking it to end and killing it."""
        return 2.0 if self.is_job else 1.0

    def variables(self, confinement: Confinement, of_sandbox: Mapping[str, str]) -> dict[str, str]:
        """All of them. The operator's come after the sandbox's own, and so win."""
        merged = {**minimal_env(), **UNATTENDED, **of_sandbox, **confinement.env, **self.env}
        merged.pop(SETTINGS_VARIABLE, None)
        return merged | {"TREADLE_COMMAND": self.command}
