"""Showing a task as it runs. A terminal gets streamed text and a status line; anything else gets plain lines."""

from __future__ import annotations

import sys
import threading
import time

import click

from treadle.cli.display.narration import Narrator, described, note
from treadle.cli.display.terminal import ERASE_LINE, columns, emit, is_terminal, line, prose, say, style
from treadle.cli.display.wording import duration, spent
from treadle.client.transport import Json

SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
UNDECIDED = "\r\u200c\u200d\ufe0f"  # whether these are harmless depends on what comes next
HOLDS = {"delegate": "waiting for sub-agents", "wait": "sleeping"}
PURPOSES = {"step": "thinking", "checkpoint": "writing a checkpoint", "compaction": "compacting", "judge": "judging"}


class Progress:
    """As a `log` it writes to stdout, with times, and leaves nothing out."""

    def __init__(self, log: bool = False) -> None:
        self._log, self._write = log, emit if log else say
        self.terminal = is_terminal(sys.stdout if log else sys.stderr)
        self.usage: Json = {"steps": 0, "tokens": 0, "usd": 0.0}
        self.last_words = ""  # the latest reply that was shown whole
        self._narrator, self._lock = Narrator(thorough=log), threading.RLock()  # The host's thread logs through us.
        self._doing, self._since, self._purpose = "starting", time.time(), "step"
        self._heard = self._shown = ""  # of the reply that is streaming
        self._mid_line = self._status_drawn = False
        self._deferred: list[str] = []
        self._warned: list[str] = []

    def show(self, event: Json, child: str | None = None) -> None:
        with self._lock:
            if event["type"] == "live_text":
                if self.terminal:
                    self._stream(event["text"])
            elif event["type"] == "live_progress":
                self._doing = event["text"]
                if not self.terminal:
                    self.print(note(event["text"]))
            else:
                self._track(event)
                self._show_stored(event, child)

    def recall(self, event: Json) -> None:
        """Take in an earlier event, and show nothing."""
        self._narrator.tell(event, columns())

    def print(self, text: str) -> None:
        with self._lock:
            self.clear()
            self._write(text)

    def aside(self, text: str) -> None:
        """A line from another thread. It waits its turn, so that it breaks into no sentence or question."""
        with self._lock:
            self._deferred.append(text)

    def tick(self) -> None:
        with self._lock:
            if self._mid_line:
                return
            self.flush()
            if self.terminal:
                now = time.time()
                status = (
                    f"{SPINNER[int(now * 10) % 10]} {spent(self.usage)} · {duration(now - self._since)} {self._doing}"
                )
                self._write(ERASE_LINE + style(line(status, columns() - 1), dim=True), end="")
                self._status_drawn = True

    def flush(self) -> None:
        with self._lock:
            while self._deferred:
                if self._is_news(text := self._deferred.pop(0)):
                    self.print(text)

    def clear(self) -> None:
        """Leave the cursor at the start of an empty line."""
        with self._lock:
            if self._status_drawn:
                self._write(ERASE_LINE, end="")
            if self._mid_line:
                self._write("\n", end="")
            self._mid_line = self._status_drawn = False

    def count(self, steps: int, tokens: int, usd: float) -> None:
        more = {"steps": steps, "tokens": tokens, "usd": usd}
        self.usage = {key: self.usage[key] + amount for key, amount in more.items()}

    def _show_stored(self, event: Json, child: str | None) -> None:
        if event["type"] == "model_replied" and not child:
            self._speak(event["reply"])
        elif event["type"] == "model_failed" and not child:
            self._heard = self._shown = ""
        elif event["type"] == "task_prepared":
            event["warnings"] = [text for text in event["warnings"] if self._is_news(text)]
        margin = self._margin(event, child)
        for text in self._narrator.tell(event, columns() - 1 - len(click.unstyle(margin))):
            self.print(margin + text)

    def _margin(self, event: Json, child: str | None) -> str:
        when = time.strftime("%H:%M:%S ", time.localtime(event["at"])) if self._log else ""
        whose = f"  {child[:8]} " if child else ""
        return style(when, dim=True) + style(whose, dim=True)

    def _is_news(self, warning: str) -> bool:
        """A server's failure is logged, and is then among the task's warnings with the same cause."""
        cause = line(click.unstyle(warning)).removeprefix("warning: ").split(": ", 1)[-1].rstrip(".")
        news = self._log or cause not in self._warned
        self._warned.append(cause)
        return news

    def _track(self, event: Json) -> None:
        if charge := event.get("charge"):
            self.count(charge["steps"], sum(charge["usage"].values()), charge["nano_usd"] / 1e9)
        if event["type"] == "model_called":
            self._purpose = event["purpose"]
        if doing := self._activity(event):
            self._doing, self._since = doing, event["at"]

    def _activity(self, event: Json) -> str | None:
        """What the status line says from this event on, or None if that does not change."""
        match event:
            case {"type": "model_called", "purpose": purpose}:
                return PURPOSES.get(purpose, "thinking")
            case {"type": "model_replied", "reply": {"calls": [first, *others]}}:
                return click.unstyle(described(first, 200)) + (f" and {len(others)} more" if others else "")
            case {"type": "model_replied"}:
                return "finishing"
            case {"type": "tool_started", "call_id": call} if call in self._narrator.calls:
                return click.unstyle(described(self._narrator.calls[call], 200))
            case {"type": "command_started", "name": name}:
                return f"{name} command"
            case {"type": "held", "reason": reason}:
                return HOLDS.get(reason, "held")
        return None

    def _stream(self, text: str, last: bool = False) -> None:
        self._heard += text
        # White space is held back until words follow it, so that a reply never ends in empty lines.
        ready = self._heard.strip() if last else self._heard.lstrip().rstrip(UNDECIDED + " \t\n")
        if len(ready) > len(self._shown):
            before = self._shown[-1:]
            if not self._mid_line:
                self.clear()
            self._write(prose(before + ready[len(self._shown) :])[len(prose(before)) :], end="")
            self._shown, self._mid_line = ready, True

    def _speak(self, reply: Json) -> None:
        text = reply["text"].strip()
        # Off a terminal, an answer is left for stdout.
        if text and (self._log or (self._purpose == "step" and (self.terminal or reply["calls"]))):
            if not text.startswith(self._shown):  # We came in after its start.
                self.clear()
                self._shown = ""
            self._heard, self.last_words = "", text
            if self._log and not self._shown:
                self.print("\n".join(" " * 9 + each for each in prose(text).split("\n")))
            else:
                self._stream(text, last=True)
        self._heard = self._shown = ""
        self.clear()
