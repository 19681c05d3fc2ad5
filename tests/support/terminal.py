"""A real `treadle` process on a pseudo-terminal."""

import contextlib
import os
import pty
import select
import subprocess

from support.world import PATIENCE, TREADLE, until


class Terminal:
    def __init__(self, world, *arguments):
        self._keyboard, device = pty.openpty()
        self.screen, self._seen = "", 0
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *TREADLE, *arguments],  # A controlling terminal turns Ctrl-C into a signal.
            stdin=device, stdout=device, stderr=device, cwd=world.workspace,
            env=world.env | {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "100"},
        )  # fmt: skip
        world.processes.append(self.process)
        os.close(device)

    def answer(self, text, keys=""):
        """Wait for `text` to appear after whatever was last waited for, then type."""
        try:
            until(lambda: self._read() and text in self.screen[self._seen :])
        except AssertionError:
            raise AssertionError(f"no {text!r} in:\n{self.screen}") from None
        self._seen = self.screen.index(text, self._seen) + len(text)
        os.write(self._keyboard, keys.encode())

    def exit_code(self):
        until(lambda: self._read() and self.process.poll() is not None)
        self._read()
        os.close(self._keyboard)
        return self.process.wait(PATIENCE)

    def _read(self):
        with contextlib.suppress(OSError):  # The other side has closed.
            while select.select([self._keyboard], [], [], 0)[0]:
                self.screen += os.read(self._keyboard, 2**16).decode(errors="replace")
        return True
