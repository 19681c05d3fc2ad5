"""Changing the text in a JSON value, as redaction does, and leaving its shape alone."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def each_string(value: Any, change: Callable[[str], str]) -> Any:
    """The value, with each of its keys and strings changed."""
    if isinstance(value, dict):
        return {change(key): each_string(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
