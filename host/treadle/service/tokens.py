"""Making, listing, recognising and revoking named tokens.

Nothing is cached, so a token is dead on every node as soon as any process has revoked it.
"""

from __future__ import annotations

import hashlib
import json
import logging
import re
import secrets
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from treadle.config.live import LiveConfig
from treadle.core import clock
from treadle.core.roles import TOKEN_PREFIX, Role
from treadle.core.values import Json, Setting
from treadle.service.requests import Name
from treadle.store import tokens as stored
from treadle.store.engine.database import Store
from treadle.store.journal.views import timestamp
from treadle.store.tokens import TokenRow

log = logging.getLogger(__name__)


def _token_name(name: str) -> str:
    if not re.fullmatch(r"[^\W_][\w.@+-]{0,63}", name):
        raise ValueError("use up to 64 letters, digits and . _ @ + -, and begin with a letter or a digit")
    if name.lower() == "treadle":
        raise ValueError("the journal gives that name to Treadle's own decisions; choose another")
    return name


class NewToken(Setting):
    model_config = ConfigDict(defer_build=False)  # FastAPI misreads a deferred model.

    name: Annotated[str, AfterValidator(_token_name)]
    role: Role
    agents: Annotated[list[Name], Field(min_length=1, max_length=100)] | None = Field(
        default=None, description="The only agents that it reaches. Without this, it reaches all."
    )


class Tokens:
    def __init__(self, config: LiveConfig, store: Store) -> None:
        self._config, self._store = config, store

    async def add(self, new: NewToken, by: str) -> Json:
        """The answer's `token` is the only copy."""
        self._config.refresh()
        for agent in new.agents or ():
            self._config.now.agent(agent)  # A misspelt name is refused now, and not at the token's first use.
        secret = TOKEN_PREFIX + secrets.token_urlsafe(32)
        token = TokenRow(
            id=secrets.token_hex(8),
            name=new.name,
            digest=_digest(secret),
            salt=secrets.token_hex(16),
            role=new.role,
            agents=json.dumps(sorted(set(new.agents))) if new.agents else None,
            created_at=clock.now(),
            created_by=by,
        )
        await self._store.write(stored.add, token)
        log.info("%s added the token %s, as %s", by, token.name, token.role)
        return _view(token) | {"token": secret}

    async def live(self) -> list[Json]:
        return [_view(token) for token in await self._store.read(stored.live)]

    async def revoke(self, name: str, by: str) -> Json:
        token = await self._store.write(stored.revoke, name)
        log.info("%s revoked the token %s", by, token.name)
        return _view(token)

    async def recognise(self, shown: str) -> TokenRow | None:
        """The token that this is, revoked or not."""
        return await self._store.read(stored.with_digest, _digest(shown)) if shown.startswith(TOKEN_PREFIX) else None

    async def with_id(self, token_id: str) -> TokenRow | None:
        return await self._store.read(stored.with_id, token_id)


def _digest(secret: str) -> str:
    """A token is 256 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


def _view(token: TokenRow) -> Json:
    agents = token.grant.agents
    return {
        "name": token.name,
        "role": token.role,
        "agents": None if agents is None else list(agents),
        "created_at": timestamp(token.created_at),
        "created_by": token.created_by,
    }
