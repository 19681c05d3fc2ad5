"""How a tool answers."""

from collections.abc import Awaitable, Callable, Mapping

Handlers = Mapping[str, Callable[..., Awaitable[str]]]


class ToolError(Exception):
    """A failure that the model can act on. Its text is the whole result, marked as an error."""
