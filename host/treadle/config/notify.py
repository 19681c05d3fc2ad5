"""`[[notify]]`: who is told of what."""

from __future__ import annotations

import base64
import hashlib
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, field_validator, model_validator

from treadle.config.parsing import is_web_address
from treadle.core.values import Setting

Occasion = Literal["done", "failed", "cancelled", "escalated", "waiting", "daily_cap", "paused"]


class Notify(Setting):
    on: tuple[Occasion, ...] = ("waiting", "escalated", "failed", "daily_cap", "paused")
    """What it is told of."""
    url: str | None = Field(default=None, repr=False)
    """Gets a POST, and any 2xx is success. Redirects are not followed. `HTTPS_PROXY` and its kin apply."""
    secret: str | None = Field(default=None, repr=False)
    """Signs the POST as Standard Webhooks does. `whsec_BASE64` is decoded, and other text is the key as it stands."""
    format: Literal["json", "slack"] = "json"
    """`"slack"` is for an incoming webhook. There, what a model or a stranger wrote is plain text, and mentions
    nobody."""
    command: str | tuple[str, ...] | None = None
    """A shell line, or a program and its arguments. It runs in the config folder, outside the sandbox. Exit code 0 is
    success."""

    @field_validator("url")
    @classmethod
    def _a_web_address(cls, url: str | None) -> str | None:
        url = url and url.strip()
        if url and not (is_web_address(url) and url.isprintable() and " " not in url):
            raise ValueError("should look like https://HOST/PATH")
        return url

    @field_validator("secret")
    @classmethod
    def _a_key(cls, secret: str | None) -> str | None:
        secret = secret and secret.strip()
        if secret is not None and not signing_key(secret):
            raise ValueError("should be whsec_ and then base64, or any other text; leave it out to send unsigned")
        return secret

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("give either url or command")
        if self.command and self.secret:
            raise ValueError("secret goes with url; a command is not signed")
        return self

    @property
    def fingerprint(self) -> str:
        """Names the target in the outbox, where a URL that is a secret must not go."""
        return hashlib.sha256(repr((self.url, self.command, self.format)).encode()).hexdigest()[:16]

    @property
    def label(self) -> str:
        """Names the target to a person."""
        if self.url:
            return urlsplit(self.url).netloc.rpartition("@")[2]
        words = self.command.split() if isinstance(self.command, str) else self.command
        return f"the command {words[0] if words else ''}"


def signing_key(secret: str) -> bytes:
    """Standard Webhooks' `whsec_BASE64`, or else the text itself. Empty if it is neither."""
    if not secret.startswith("whsec_"):
        return secret.encode()
    encoded = secret.removeprefix("whsec_").rstrip("=")
    try:
        return base64.b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    except ValueError:
        return b""
