"""Output as a terminal would leave it: no control characters, and of a line that was redrawn only its last state."""

import re

from treadle_servers import worker

QUICK_CHARACTERS = 20_000  # Longer output is drawn in a worker.
LIMITS = worker.Limits(cpu_seconds=20, megabytes=2048)
WIDTH = 160

_CONTROL = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f]")
_SAVE, _RESTORE = ("\x1b7", "\x1b[s"), ("\x1b8", "\x1b[u")
_MOVING_ESCAPE = r"\x1b(?:[78]|\[(?:[su]|[0-9]{0,6}[A-GJK]|[0-9;]{0,13}[Hf]))"
_MOVE = re.compile(rf"(\r|\x08|{_MOVING_ESCAPE})")
# Colours, titles, links and modes; and any other control character but a tab, a newline and those that move.
_INVISIBLE = re.compile(
    rf"""(?!{_MOVING_ESCAPE})
    (?: \x1b\[[0-?]*+[\ -/]*+[@-~] | \x1b[\]PX^_][^\x07\x1b\n]*+(?:\x07|\x1b\\)? | \x1b[\ -/]*+[0-~]
      | [\0-\x07\x0b\x0c\x0e-\x1f\x7f-\x9f] )""",
    re.VERBOSE,
)


async def shown(output: str) -> str:
    if len(output) <= QUICK_CHARACTERS:
        return draw(output)
    if output.isascii() and not _CONTROL.search(output):
        return output
    try:
        return await worker.run(LIMITS, draw, output)
    except worker.OverLimit as error:
        ends = draw(output[:QUICK_CHARACTERS]), draw(output[-QUICK_CHARACTERS:])
        return f"…\n[The middle is left out: reading its control characters {error}.]\n…".join(ends)


def draw(output: str) -> str:
    parts = _MOVE.split(_INVISIBLE.sub("", output).replace("\r\n", "\n"))
    if len(parts) == 1:
        return parts[0]
    screen = _Screen()
    screen.write(parts[0])
    for move, text in zip(parts[1::2], parts[2::2], strict=True):
        screen.move(move)
        screen.write(text)
    return screen.text()


class _Screen:
    """As tall as its text, so that nothing scrolls away. Clearing the whole of it is ignored, for the same reason."""

    def __init__(self) -> None:
        self._lines: list[str | list[str]] = [""]  # A line becomes a list of characters when it is first changed.
        self._row = self._column = 0
        self._saved: tuple[int, int] | None = None

    def write(self, text: str) -> None:
        first, *others = text.split("\n")
        self._put(first)
        for line in others:
            self._row, self._column = self._row + 1, 0
            if self._row < len(self._lines):
                self._put(line)
            else:
                self._lines.append(line)
                self._column = len(line)

    def move(self, code: str) -> None:
        if code in _SAVE:
            self._saved = self._row, self._column
        elif code in _RESTORE:
            row, self._column = self._saved or (self._row, self._column)
            self._row = min(row, len(self._lines) - 1)
        elif code[-1] in "Hf":
            self._go_to_an_empty_line()
        else:
            self._step(code)

    def _go_to_an_empty_line(self) -> None:
        """In place of a given row, since this screen has no top to count from."""
        if self._lines[-1]:
            self._lines.append("")
        self._row, self._column = len(self._lines) - 1, 0

    def _step(self, code: str) -> None:
        code = {"\r": "\x1b[G", "\x08": "\x1b[D"}.get(code, code)
        letter, number = code[-1], int(code[2:-1] or 0)
        if letter in "JK":
            self._erase(letter, number)
            return
        steps = max(number, 1)
        rows = {"A": -steps, "F": -steps, "B": steps, "E": steps}.get(letter, 0)
        columns = {"C": self._column + steps, "D": self._column - steps, "E": 0, "F": 0, "G": steps - 1}
        self._row = min(max(self._row + rows, 0), len(self._lines) - 1)
        self._column = min(max(columns.get(letter, self._column), 0), max(len(self._lines[self._row]), WIDTH))

    def text(self) -> str:
        return "\n".join(line if isinstance(line, str) else "".join(line) for line in self._lines)

    def _erase(self, letter: str, how: int) -> None:
        line = self._line()
        match letter, how:
            case "K", 0:
                del line[self._column :]
            case "K", 1:
                line[: self._column + 1] = " " * min(self._column + 1, len(line))
            case "K", 2:
                line.clear()
            case "J", 0:
                del line[self._column :], self._lines[self._row + 1 :]

    def _put(self, text: str) -> None:
        if text:
            line = self._line()
            line.extend(" " * (self._column - len(line)))
            line[self._column : self._column + len(text)] = text
            self._column += len(text)

    def _line(self) -> list[str]:
        line = self._lines[self._row]
        if isinstance(line, str):
            line = self._lines[self._row] = list(line)
        return line
