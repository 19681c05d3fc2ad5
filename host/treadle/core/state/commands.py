"""Whether the operator's `setup` and `finish` are still to be run."""

from __future__ import annotations

from dataclasses import dataclass, field

# About an hour in all, which is the window of most rate limits. How many there are is part of what a replay repeats.
RETRY_SECONDS = (2, 10, 30, 120, 300, 900, 2400)


@dataclass(slots=True)
class Commands:
    done: set[str] = field(default_factory=set)  # with any whose outcome is unknown, since those never run unasked
    in_doubt: str | None = None  # the one that the next resume may be told to run again
    finish_may_have_run: bool = False  # if so, no new answer runs it again until the task has been `done`
    repeatable: str | None = None  # the one under way, if it may run twice
    retries: int = 0  # of any command, `sync` too, since the task last stopped
    answers: int = 0  # how many the model has given

    @property
    def retry_seconds(self) -> float:
        return RETRY_SECONDS[self.retries - 1]

    def begin(self, name: str, repeatable: bool) -> None:
        self.repeatable = name if repeatable else None

    def end(self) -> str | None:
        """No command is under way any more. Gives the name of one that was, if it may run twice."""
        name, self.repeatable = self.repeatable, None
        return name

    def take_retry(self) -> bool:
        """False if they are used up."""
        self.retries += 1
        return self.retries <= len(RETRY_SECONDS)

    def succeed(self, name: str) -> None:
        self.done.add(name)

    def note_stop(self) -> None:
        self.repeatable, self.retries = None, 0

    def leave_in_doubt(self, name: str) -> None:
        """It was cut off. It counts as done unless a person says to run it again."""
        self.done.add(name)
        self.in_doubt = name
        self.finish_may_have_run |= name == "finish"

    def resolve_doubt(self, run_again: bool) -> None:
        """A person has resumed the task, and so has chosen."""
        if run_again and self.in_doubt:
            self.done.discard(self.in_doubt)
            self.finish_may_have_run = False
        self.in_doubt = None

    def note_new_answer(self) -> None:
        """A follow-up's answer gets a `finish` of its own."""
        self.answers += 1
        if not self.finish_may_have_run:
            self.done.discard("finish")

    def note_task_done(self) -> None:
        """A follow-up is new work, so its `finish` may run whatever became of the last."""
        self.finish_may_have_run = False
