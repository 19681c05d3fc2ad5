"""The triggers.d folder. A file that breaks is reported, and its last good version stays in use."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from treadle.config.files import config_files, require_plain_name
from treadle.config.parsing import expanded, parse
from treadle.config.rewrites import Rewrites
from treadle.core.budget.limits import Dollars
from treadle.core.values import Setting
from treadle.errors import TreadleError

RATE = re.compile(r"\s*([1-9]\d{0,8})\s*(?:/|per)\s*(second|minute|hour|day)\s*", re.IGNORECASE)
PERIOD_SECONDS = {"second": 1, "minute": 60, "hour": 3600, "day": 86_400}
NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
MAX_WATCHES = 20  # Each holds a thread.


class TriggerFiles:
    def __init__(self, folder: Path, environ: Mapping[str, str], rewrites: Rewrites) -> None:
        self.folder, self._environ, self._rewrites = folder, environ, rewrites
        self._good: dict[str, Trigger] = {}

    def load(self, agents: Container[str], secrets: set[str]) -> tuple[dict[str, Trigger], dict[str, str]]:
        """The triggers by name, and what is wrong with each file that is broken, by the same names."""
        try:
            paths = config_files(self.folder, ".toml")
        except TreadleError as error:
            return self._good, {"": str(error)}
        before, self._good = self._good, {}
        faults: dict[str, str] = {}
        for path in paths:
            try:
                self._good[path.stem] = self._read(path, agents, secrets)
            except TreadleError as error:
                faults[path.stem] = str(error)
                if path.stem in before:
                    self._good[path.stem] = before[path.stem]
                    faults[path.stem] += " Its last good version is still in use."
        return self._good, faults

    def _read(self, path: Path, agents: Container[str], secrets: set[str]) -> Trigger:
        require_plain_name(path)
        with self._rewrites.reading(path) as written:
            table = expanded(written, path, self._environ, secrets)
            if not (kind := KINDS.get(str(table.get("kind")))):
                raise TreadleError(f'{path}: set kind to exactly "webhook", "cron", "poll" or "watch".')
            trigger = parse(kind, table, path)
        if trigger.agent not in agents:
            raise TreadleError(
                f"{path}: there is no working agent {trigger.agent[:100]!r}. Add or mend it in agents.d."
            )
        if kind is Watch and sum(isinstance(other, Watch) for other in self._good.values()) >= MAX_WATCHES:
            raise TreadleError(f"{path}: there may be {MAX_WATCHES} watch triggers. Give one of them several globs.")
        return trigger


def count_and_seconds(rate: str) -> tuple[int, int]:
    if not (match := RATE.fullmatch(rate)):
        raise ValueError('give a number for each second, minute, hour or day, such as "20/hour"')
    return int(match[1]), PERIOD_SECONDS[match[2].lower()]


def _rate(rate: str) -> str:
    count_and_seconds(rate)
    return rate


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _command(value: Any) -> Any:
    words = _listed(value)
    if not (isinstance(words, list) and words and all(isinstance(word, str) for word in words) and words[0].strip()):
        raise ValueError('give a program and its arguments, such as ["./new-issues"], or a shell line')
    return value


Rate = Annotated[str, BeforeValidator(str), AfterValidator(_rate)]
Globs = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class Trigger(Setting):
    variables: ClassVar[tuple[str, ...]]  # that its templates may use

    kind: str
    """`"webhook"`, `"cron"`, `"poll"` or `"watch"`."""
    prompt: str
    """A [template](triggers.md#templates) for the task's prompt."""
    agent: str = "default"
    """Gives the model, servers, workspace, gates, verifier and budget. No input can choose them."""
    when: str | None = None
    """A condition, as a template's expression without braces. If it is false there is no task."""
    key: str | None = None
    """A template. This trigger's tasks with the same key [run one at a
    time](triggers.md#keep-related-events-together)."""
    thread: str | None = None
    """A template. Events with the same thread and agent [go on with one task](threads.md)."""
    daily_usd: Dollars | None = None
    """A cap on this trigger's tasks in any 24 hours. Past it they wait in the queue."""
    pause_after: Annotated[int, Field(ge=1, le=10**6, strict=True)] | None = None
    """[Pause](triggers.md#pausing) after this many tasks in a row that did not end `done`."""
    enabled: bool = True
    """`false` switches it off. What falls due meanwhile is skipped."""

    @field_validator("prompt", "when", "key", "thread")
    @classmethod
    def _compiles(cls, source: str, info: ValidationInfo) -> str:
        if not source.strip():
            raise ValueError("it is empty; fill it in")
        if unknown := sorted(_names(source, info.field_name == "when", own=False) - set(cls.variables)):
            raise ValueError(f"there is no variable {unknown[0]}. There are: {', '.join(cls.variables)}")
        return source

    def uses(self, variable: str) -> bool:
        in_templates = any(variable in _names(source or "") for source in (self.prompt, self.key, self.thread))
        return in_templates or variable in _names(self.when or "", expression=True)


def _names(source: str, expression: bool = False, own: bool = True) -> frozenset[str]:
    """The variables that a template reads, with or without those that it sets itself."""
    if not (source if expression else "{" in source):
        return frozenset()
    from treadle.config import templates

    template = templates.compiled(source, expression)
    return template.variables if own else template.variables - template.own_names


class Webhook(Trigger):
    variables = ("payload", "event")

    scheme: Literal["github", "gitlab", "standard", "slack", "linear", "sentry", "bearer"]
    """[How the sender proves itself](triggers.md#webhooks)."""
    secret: str = Field(repr=False)
    """What it proves itself with. Write `"${NAME}"` to keep it out of the file."""
    dedupe: Literal["id", "body"] = "id"
    """What makes a delivery a repeat: the sender's id for it, or the body itself."""
    rate: Rate = "10000/minute"
    """How many new tasks it may start in a `second`, `minute`, `hour` or `day`. Requests past it get 429."""
    max_body_bytes: Annotated[int, Field(ge=1, le=100 * 2**20)] = 25 * 2**20
    """A larger body gets 413. The default is the most that GitHub sends."""

    @field_validator("secret")
    @classmethod
    def _not_blank(cls, secret: str) -> str:
        if not secret.strip():
            raise ValueError("it is empty, and a webhook without a secret gets no route. Set one")
        return secret.strip()

    @property
    def standard(self) -> bool:
        """Whether it is signed as Standard Webhooks are, which is how GitLab uses a signing token."""
        return self.scheme == "standard" or (self.scheme == "gitlab" and self.secret.startswith("whsec_"))

    @model_validator(mode="after")
    def _usable_secret(self) -> Self:
        if self.standard and self.secret.startswith("whpk_"):
            raise ValueError("secret: this is a public key. Have the sender sign with a shared whsec_ secret")
        if self.standard:
            import standardwebhooks.webhooks as standard

            try:
                standard.Webhook(self.secret)
            except (ValueError, standard.EmptyWebhookSecretError):
                raise ValueError("secret: give it as the sender does, which is whsec_ and then base64") from None
        return self


class Scheduled(Trigger):
    schedule: str
    """Cron's five fields, or six with seconds first, or `@hourly`, `@daily`, `@weekly`, `@monthly` or `@yearly`."""
    timezone: str = "UTC"
    """An IANA name, such as `"Europe/Berlin"`."""

    @field_validator("schedule")
    @classmethod
    def _comes_round(cls, schedule: str) -> str:
        from cronsim import CronSimError

        from treadle.config.cron_times import times

        schedule = " ".join(NICKNAMES.get(schedule.strip().lower(), schedule).split())
        try:
            next(times(schedule, UTC, datetime.now(UTC).timestamp()))
        except (CronSimError, StopIteration) as error:
            cause = str(error).lower() or "it never comes round"
            raise ValueError(
                f'{cause}. Give minute, hour, day, month and weekday, such as "30 6 * * MON-FRI"'
            ) from None
        return schedule

    @field_validator("timezone")
    @classmethod
    def _known(cls, name: str) -> str:
        try:
            _zone(name.strip())
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f'there is no zone {name[:100]!r}. Give an IANA name, such as "Europe/Berlin", and install tzdata'
            ) from None
        return name.strip()

    @property
    def zone(self) -> tzinfo:
        return _zone(self.timezone)


class Cron(Scheduled):
    variables = ("time", "date", "previous")

    missed: Literal["run", "skip"] = "run"
    """After downtime, `run` runs once, for the latest time missed. `skip` drops a run over 2 minutes late."""
    overlap: Literal["skip", "queue", "allow"] = "skip"
    """If an earlier task is still queued or running: `skip` this run, `queue` it behind, or `allow` both."""


class Poll(Scheduled):
    variables = ("item",)

    command: Annotated[str | tuple[str, ...], BeforeValidator(_command)]
    """A shell line, or a program and its arguments. It runs in the config folder, outside the sandbox."""
    env: dict[str, str] = Field(default={}, repr=False)
    """Variables for the command, over those in its agent's `[env]`. It also gets `TREADLE_TRIGGER`."""
    timeout_seconds: Annotated[float, Field(gt=0, le=3600)] = 120
    """For the command."""
    first: Literal["skip", "run"] = "skip"
    """What becomes of the items that the first successful poll finds."""
    rate: Rate = "1000/minute"
    """How many items it takes in a `second`, `minute`, `hour` or `day`. The rest wait their turn, in the store."""


def _zone(name: str) -> tzinfo:
    from zoneinfo import ZoneInfo

    return UTC if name.upper() == "UTC" else ZoneInfo(name)


class Watch(Trigger):
    variables = ("path", "paths")

    path: Annotated[str, Field(pattern=r"^[^\x00]+$")]
    """A folder, watched at any depth. The agent must be able to read it."""
    glob: Annotated[Globs, Field(min_length=1, max_length=100)] = ("*",)
    """A gitignore pattern, or a list of them. `/*.md` is the top level only, and `!out/**` leaves some out."""
    debounce_seconds: Annotated[float, Field(ge=0.05, le=3600)] = 1
    """How long new and changed files must stay as they are."""
    doubtful: Literal["run", "ignore"] = "run"
    """What becomes of a file that [this trigger's own task may have
    changed](triggers.md#files-that-the-task-itself-changes)."""
    rate: Rate = "1000/minute"
    """How many tasks it may start in a `second`, `minute`, `hour` or `day`. Files past it wait their turn."""

    @field_validator("glob")
    @classmethod
    def _patterns(cls, globs: tuple[str, ...]) -> tuple[str, ...]:
        from pathspec import GitIgnoreSpec

        globs = tuple(glob.strip().removeprefix(".") if glob.startswith("./") else glob.strip() for glob in globs)
        if not all(globs) or any("{" in glob or glob.count("*") > 6 for glob in globs):
            raise ValueError('give .gitignore patterns with up to 6 stars and no braces, such as ["*.md", "*.txt"]')
        GitIgnoreSpec.from_lines(globs)
        return globs


KINDS: dict[str, type[Trigger]] = {"webhook": Webhook, "cron": Cron, "poll": Poll, "watch": Watch}
