"""What a proxy tells the task's journal, one line of JSON at a time. It waits for the answer to each."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass
from typing import Any, get_args

MAX_LINE_BYTES = 1_000_000


@dataclass(frozen=True)
class Reached:
    """A connection to this host is open, and nothing of the command's has been sent on it yet."""

    host: str  # HOST:PORT


@dataclass(frozen=True)
class Refused:
    host: str
    reason: str
    line: str | None = None  # for [sandbox] in the config, where one would allow it


@dataclass(frozen=True)
class WriteStarted:
    """A request that may change something is about to be sent with the operator's credentials."""

    id: str
    sender: str  # the same for all of one proxy's writes
    method: str
    url: str
    repeatable: bool  # sending it twice does no more than sending it once


@dataclass(frozen=True)
class WriteEnded:
    id: str
    status: int | None  # None if no answer came from the server itself


@dataclass(frozen=True)
class Unreachable:
    """An allowed host could not be connected to, or gave no answer. This is for the model alone."""

    cause: str


Journalled = Reached | Refused | WriteStarted | WriteEnded
Report = Journalled | Unreachable

# Returns None once the report is stored. Otherwise it says why not, and what was reported must not be done.
Journal = Callable[[Report], Awaitable[str | None]]

_KINDS = {kind.__name__: kind for kind in get_args(Report)}


def to_fields(report: Report) -> dict[str, Any]:
    return {"kind": type(report).__name__, **asdict(report)}


def from_fields(fields: dict[str, Any]) -> Report:
    report: Report = _KINDS[fields["kind"]](**{name: value for name, value in fields.items() if name != "kind"})
    return report


def to_line(value: object) -> bytes:
    return json.dumps(value).encode() + b"\n"


def in_words(report: Refused | Unreachable) -> str:
    if isinstance(report, Unreachable):
        return report.cause
    remedy = f" To allow it, the operator can set this under [sandbox]: {report.line}" if report.line else ""
    return f"The sandbox refused {report.host}: {report.reason}.{remedy}"


class Refusal(Exception):
    """The proxy will not do what a command asked."""

    def __init__(self, host: object, reason: str, line: str | None = None) -> None:
        self.report = Refused(str(host), reason, line)
        super().__init__(in_words(self.report))


def config_line(key: str, entries: tuple[str, ...], *added: str) -> str:
    """The key with all that it has now, since a table cannot hold it twice."""
    return f"{key} = {json.dumps([*entries, *added], ensure_ascii=False)}"
