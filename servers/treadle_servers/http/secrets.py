"""The secrets in configured headers, in each spelling in which a server may send one back."""

import base64
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from urllib.parse import quote

LEAST_SECRET_CHARACTERS = 8  # Hiding anything shorter would garble ordinary text.

_NOT_SECRET = re.compile(r"(?i)accept.*|content-type|user-agent|.*-version")


def secrets_in(headers_by_host: Mapping[str, Mapping[str, str]]) -> set[str]:
    configured = (item for headers in headers_by_host.values() for item in headers.items())
    values = (value.strip() for name, value in configured if not _NOT_SECRET.fullmatch(name))
    secrets = (part for value in values for part in _parts(value) if len(part) >= LEAST_SECRET_CHARACTERS)
    return {spelling for secret in secrets for spelling in _spellings(secret)}


def _parts(value: str) -> Iterator[str]:
    scheme, _, token = value.rpartition(" ")
    yield from (value, token)
    if scheme.strip().lower() == "basic":
        with suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            # Some services take the token as the user's name, with this or nothing as the password.
            yield user if password in ("", "x-oauth-basic") else password


def _spellings(secret: str) -> tuple[str, ...]:
    in_json = json.dumps(secret)[1:-1]
    return secret, in_json, in_json.replace("/", "\\/"), quote(secret, "", errors="replace")
