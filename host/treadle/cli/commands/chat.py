"""`treadle chat`: a conversation is one task, and each turn resumes it with a message."""

from __future__ import annotations

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from treadle.cli import options
from treadle.cli.commands.work import foreground, origin, warn_of_no_config
from treadle.cli.display.narration import note, warning
from treadle.cli.display.outcome import conclude, new_totals, print_result
from treadle.cli.display.progress import Progress
from treadle.cli.display.questions import can_ask
from treadle.cli.display.terminal import is_terminal, line, prose, say, style
from treadle.cli.display.wording import command, dollars, spent, standing
from treadle.cli.following import follow
from treadle.client.transport import Json
from treadle.client.waiting import UNFINISHED, open_approvals
from treadle.errors import Conflict, TreadleError, Unavailable
from treadle.places import Places

if TYPE_CHECKING:
    from treadle.cli.hosting import LocalHost

HELP = """\
/budget            show the budget
/budget usd 10     set a new total for usd, steps, tokens or seconds
/retry             go on after a stop, with no new message
/exit              leave; Ctrl-D does too
Ctrl-C stops the turn. End a line with \\ to write another."""


@click.command()
@click.argument("task_id", metavar="[ID]", required=False, shell_complete=options.complete_task)
@options.foreground
@click.pass_obj
def chat(
    places: Places,
    /,
    task_id: str | None,
    workspace: str | None,
    allow: tuple[str, ...],
    verify: str | None,
    **new: Any,
) -> int:
    """Talk with an agent, or go on talking with task ID."""
    if task_id and any((workspace, allow, verify, new["agent"], new["model"])):
        raise TreadleError("A task keeps the agent, model, workspace and rules that it began with. Give only --max-….")
    with foreground(places, origin(workspace, allow, verify)) as local:
        conversation = Conversation(local, new)
        warn_of_no_config(places)
        try:
            conversation.open(task_id)
            code = conversation.run()
            local.notify()
            return code
        finally:
            if conversation.task:
                say(f"To talk on: {command('chat', conversation.task['id'])}")


class Conversation:
    def __init__(self, local: LocalHost, new: Json) -> None:
        self._local, self._client, self._new = local, local.client, new
        self._limits: Json = new.pop("budget")  # new totals, to go with the next turn
        self._typed, self._progress = can_ask(), Progress()
        self._unsent: list[str] = []  # typed while the budget was used up
        self.task: Json = {}

    def open(self, task_id: str | None) -> None:
        if not task_id:
            host = self._local.host
            model = self._new["model"] or host.config.now.agent(self._new["agent"] or "default").model
            host.models.info(model)  # A missing key is better told before the first message is typed.
            say(note(f"{model} · /help for commands, Ctrl-D to leave"))
            return None
        self.task = self._client.get("tasks", task_id)
        say(note(f"task {self.task['id']} in {self.task['workspace']} · /help for commands, Ctrl-D to leave"))
        if self.task["status"] in UNFINISHED:
            return self._turn(None)
        if self.task["result"]:
            say(prose(self.task["result"]))
        return self._sum_up()

    def run(self) -> int:
        """From a pipe each line is a turn, and the first that does not end `done` ends the conversation."""
        while (text := self._listen()) not in (None, "/exit", "/quit"):
            try:
                if text:
                    self._take(text)
            except (TreadleError, click.BadParameter) as error:
                if not self._typed or isinstance(error, Unavailable):
                    raise
                say(warning(str(error)))
            if not self._typed and self.task and self.task["status"] != "done":
                approvals = open_approvals(self._client, self.task)
                return conclude(self.task | {"result": None}, approvals, self._progress, as_json=False)
        return 0

    def _take(self, text: str) -> None:
        match text.split():
            case ["/help"]:
                say(HELP)
            case ["/retry"] if self.task:
                self._turn(None)
            case ["/budget", *words]:
                self._set_budget(" ".join(words).replace("=", " ").replace("$", "").split())
            case [word] if word[0] == "/" and word[1:].isalpha():
                raise TreadleError(f"{word} is not a command here. /help lists them.")
            case _:
                self._turn(text)

    def _turn(self, message: str | None) -> None:
        client, after = self._client, self.task.get("events", 0)
        if self._out_of_budget() and not self._limits:
            self._unsent += [message] if message else []
            raise Conflict(f"The budget is used up, so that will wait. {self._how_to_raise()}")
        if self._unsent:
            message, self._unsent = "\n\n".join(filter(None, [*self._unsent, message])), []
        self._progress.flush()
        self._progress = progress = Progress()
        self._local.records.write = progress.aside
        if self.task:
            self.task = client.post(
                "tasks", self.task["id"], "resume", body={"message": message, "budget": self._limits}
            )
        else:
            self.task = client.post("tasks", body={**self._new, "prompt": message, "budget": self._limits})
        self._limits, progress.usage = {}, self.task["usage"]
        try:
            self.task = follow(client, self.task["id"], after, progress, self._typed)
        except KeyboardInterrupt:
            with suppress(Conflict):  # It had just ended.
                client.post("tasks", self.task["id"], "cancel")
            for _ in client.events(self.task["id"], after, follow=True):
                pass
            self.task = client.get("tasks", self.task["id"])
        print_result(self.task, progress)
        if self._typed or self.task["status"] == "done":
            self._sum_up()

    def _sum_up(self) -> None:
        task = self.task
        if task["status"] != "done" or task["verified"]:
            say("Stopped." if task["status"] == "cancelled" else standing(task))
        say(note(f"{spent(task['usage'], task['usage_estimated'])} of {dollars(task['budget']['usd'])}"))
        if self._out_of_budget():
            say(self._how_to_raise())

    def _set_budget(self, words: list[str]) -> None:
        if len(words) % 2 or not set(words[::2]) <= options.LIMITS.keys():
            raise TreadleError("Write /budget usd 10, or the same with steps, tokens or seconds.")
        pairs = zip(words[::2], words[1::2], strict=True)
        self._limits |= {key: options.LIMITS[key][0].convert(value, None, None) for key, value in pairs}
        agent = self._local.host.config.now.agent(self._new["agent"] or "default")
        totals = (self.task.get("budget") or agent.budget.model_dump()) | self._limits
        say(note("budget: " + " · ".join(f"{key} {totals[key]:,.15g}" for key in options.LIMITS)))
        if words and self._out_of_budget():
            self._turn(None)

    def _out_of_budget(self) -> bool:
        return self.task.get("status") == "escalated" and self.task["reason"] in options.LIMITS

    def _how_to_raise(self) -> str:
        need = f"{line(self.task['need']['text'])} " if self.task.get("need") else ""
        totals = " ".join(f"{limit} {total}" for limit, total in new_totals(self.task).items())
        return f"{need}To go on, type: /budget {totals}"

    def _listen(self) -> str | None:
        """The next message, or None at the end of the input."""
        try:
            text = self._line("> ")
            with suppress(EOFError):  # What came before the end is still a message.
                while text.endswith("\\"):
                    text = f"{text[:-1]}\n"
                    text += self._line("… ")
            return text.encode().decode("utf-8-sig").strip()
        except UnicodeError:
            raise TreadleError("The input is not UTF-8. Convert it, with iconv for example.") from None
        except (EOFError, KeyboardInterrupt) as ending:
            if self._typed:
                say()
            elif isinstance(ending, KeyboardInterrupt):
                raise
            return "" if isinstance(ending, KeyboardInterrupt) else None

    def _line(self, prompt: str) -> str:
        if self._typed and is_terminal(sys.stdout):
            import readline  # Importing it gives `input` editing and history.

            readline.parse_and_bind("set enable-bracketed-paste on")  # Pasted lines are then one message.
            if prompt == "> ":
                say()
            return input(prompt)
        if self._typed:
            say(style(prompt, bold=True), end="")
        if not sys.stdin or not (data := sys.stdin.buffer.readline(options.MAX_PROMPT_BYTES * 2)):
            raise EOFError
        return data.decode().rstrip("\r\n")
