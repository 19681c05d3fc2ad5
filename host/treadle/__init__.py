"""Treadle runs LLM agents unattended. The names here are its public Python interface: see docs/python.md.

Each is imported when it is first used, since every command and the daemon import this package too.
"""

from importlib import import_module

TYPE_CHECKING = False  # Type checkers take it as true, and `typing` is slow to import.
if TYPE_CHECKING:
    from treadle.client.answers import Approval, Event, File, Task, Usage
    from treadle.client.public import Client
    from treadle.client.public_async import AsyncClient
    from treadle.errors import (
        Busy,
        Conflict,
        Forbidden,
        NotFound,
        TooLarge,
        TreadleError,
        Unauthorized,
        Unavailable,
        WaitTimeout,
    )

__all__ = [
    "Approval",
    "AsyncClient",
    "Busy",
    "Client",
    "Conflict",
    "Event",
    "File",
    "Forbidden",
    "NotFound",
    "Task",
    "TooLarge",
    "TreadleError",
    "Unauthorized",
    "Unavailable",
    "Usage",
    "WaitTimeout",
]
_HOMES = ("errors", "client.answers", "client.public", "client.public_async")  # the lightest first


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in _HOMES:
            if found := getattr(import_module(f"treadle.{home}"), name, None):
                return found
    raise AttributeError(f"module 'treadle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
