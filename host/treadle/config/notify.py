"""`[[notify]]`: who is told of what."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from treadle.core.values import Setting

Occasion = Literal["done", "failed", "cancelled", "escalated", "waiting", "daily_cap"]


class Notify(Setting):
    on: tuple[Occasion, ...] = ("waiting", "escalated", "failed", "daily_cap")
    url: str | None = Field(default=None, repr=False)
    secret: str | None = Field(default=None, repr=False)
    format: Literal["json", "slack"] = "json"
    command: str | tuple[str, ...] | None = None

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        return self
